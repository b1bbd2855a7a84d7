//! Images in prompts.

use base64::{Engine as _, engine::general_purpose::STANDARD};
use serde::{Deserialize, Serialize};

use super::random::Random;

/// The side of the squares of one colour that a generated image is made of.
const TILE_PIXELS: usize = 16;
const PNG_SIGNATURE: &[u8] = b"\x89PNG\r\n\x1a\n";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Image {
    /// A `data:` URL.
    Given(String),
    /// Squares in random colours. The same `seed` and `index` give the same bytes on every machine.
    #[serde(skip)]
    Generated { seed: u32, index: u32, width: u32, height: u32 },
}

impl Image {
    /// Returns `None` unless the bytes are a PNG, JPEG, GIF or WebP file.
    pub fn from_file(bytes: &[u8]) -> Option<Self> {
        let format = match bytes {
            _ if bytes.starts_with(PNG_SIGNATURE) => "png",
            [0xff, 0xd8, 0xff, ..] => "jpeg",
            [b'G', b'I', b'F', b'8', ..] => "gif",
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => "webp",
            _ => return None,
        };
        Some(Self::Given(data_url(format, bytes)))
    }

    /// Returns `None` unless `url` holds an image in base64.
    pub fn from_data_url(url: &str) -> Option<Self> {
        let (_, encoded) = url.strip_prefix("data:image/")?.split_once(";base64,")?;
        let bytes = STANDARD.decode(encoded).ok()?;
        (!bytes.is_empty()).then(|| Self::Given(url.to_owned()))
    }

    /// A generated image has `marker_seed` in its first 16 pixels, so that a server which caches
    /// images never finds one from an earlier round.
    pub fn data_url(&self, marker_seed: u64) -> String {
        match *self {
            Self::Given(ref url) => url.clone(),
            Self::Generated { seed, index, width, height } => {
                let random = Random::new("image", seed, index.into());
                data_url("png", &png(random, width, height, marker_seed))
            }
        }
    }
}

fn data_url(format: &str, bytes: &[u8]) -> String {
    format!("data:image/{format};base64,{}", STANDARD.encode(bytes))
}

/// A PNG of 16 colours. At half a byte a pixel, it is about the size of a photograph's JPEG.
fn png(mut random: Random, width: u32, height: u32, marker_seed: u64) -> Vec<u8> {
    let palette: Vec<u8> = (0..16 * 3).map(|_| random.below(256) as u8).collect();
    let mut pixels: Vec<u8> = Vec::new();
    // The first byte of a row names its filter, which is none.
    let mut row = vec![0u8; 1 + (width as usize).div_ceil(2)];
    for line in 0..height as usize {
        if line.is_multiple_of(TILE_PIXELS) {
            for tile in row[1..].chunks_mut(TILE_PIXELS / 2) {
                tile.fill(random.below(16) as u8 * 0x11);
            }
        }
        pixels.extend(&row);
    }
    for (pair, byte) in pixels.iter_mut().take(row.len()).skip(1).zip(marker_seed.to_le_bytes()) {
        *pair ^= byte;
    }

    let four_bit_palette = [4, 3, 0, 0, 0];
    let header = [&width.to_be_bytes()[..], &height.to_be_bytes(), &four_bit_palette].concat();
    let mut file = PNG_SIGNATURE.to_vec();
    for (name, data) in
        [(b"IHDR", header), (b"PLTE", palette), (b"IDAT", zlib(&pixels)), (b"IEND", Vec::new())]
    {
        let mut checksum = flate2::Crc::new();
        checksum.update(name);
        checksum.update(&data);
        file.extend((data.len() as u32).to_be_bytes());
        file.extend(name);
        file.extend(data);
        file.extend(checksum.sum().to_be_bytes());
    }
    file
}

/// A zlib stream without compression. A compressor's output may change with its version.
fn zlib(bytes: &[u8]) -> Vec<u8> {
    const ADLER_MODULUS: u32 = 65_521;
    let mut stream = vec![0x78, 0x01];
    let mut blocks = bytes.chunks(u16::MAX.into()).peekable();
    while let Some(block) = blocks.next() {
        let length = block.len() as u16;
        stream.push(blocks.peek().is_none().into());
        stream.extend(length.to_le_bytes());
        stream.extend((!length).to_le_bytes());
        stream.extend(block);
    }
    let mut low = 1u32;
    let mut high = 0u32;
    for byte in bytes {
        low = (low + u32::from(*byte)) % ADLER_MODULUS;
        high = (high + low) % ADLER_MODULUS;
    }
    stream.extend((high << 16 | low).to_be_bytes());
    stream
}

#[cfg(test)]
mod tests {
    use std::io::Read as _;

    use super::*;

    #[test]
    fn a_generated_image_unpacks_to_its_pixels() {
        let file = png(Random::new("image", 0, 0), 501, 300, 7);
        let start = file.windows(4).position(|name| name == b"IDAT").unwrap() + 4;
        let mut pixels = Vec::new();
        flate2::read::ZlibDecoder::new(&file[start..]).read_to_end(&mut pixels).unwrap();
        assert_eq!(pixels.len(), 300 * (1 + 251));
        assert!(pixels.chunks(252).all(|row| row[0] == 0));
    }

    #[test]
    fn each_image_and_each_round_has_bytes_of_its_own() {
        let url = |index, marker_seed| {
            Image::Generated { seed: 0, index, width: 32, height: 32 }.data_url(marker_seed)
        };
        assert!(url(0, 0) == url(0, 0) && url(0, 0) != url(1, 0) && url(0, 0) != url(0, 1));
        assert!(Image::from_data_url(&url(0, 0)).is_some());
    }

    #[test]
    fn only_an_image_is_taken_for_one() {
        assert_eq!(Image::from_file(b"<html>"), None);
        assert_eq!(Image::from_data_url("data:image/png;base64,???"), None);
        let jpeg = Image::from_file(b"\xff\xd8\xff").unwrap();
        assert_eq!(jpeg.data_url(1), "data:image/jpeg;base64,/9j/");
    }
}
