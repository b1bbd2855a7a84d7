//! The promises to users of each release: its programs keep working, and its data still opens.
//!
//! Each folder in `tests/releases` holds what one release wrote. Those files are never edited.

mod interface;
mod keys;
mod new_words;
mod old_programs;
mod stored_data;

use std::{
    fs::{self, File},
    io::read_to_string,
    path::{Path, PathBuf},
};

use flate2::read::GzDecoder;
use regatta_testkit::Postgres;
use sqlx::{AssertSqlSafe, Connection as _, PgConnection};

use crate::harness::User;

fn releases_folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/releases")
}

pub(crate) fn each_release(check: impl Fn(&Path)) {
    let entries = fs::read_dir(releases_folder()).unwrap().map(|entry| entry.unwrap().path());
    let releases: Vec<_> = entries.filter(|path| path.is_dir()).collect();
    assert!(!releases.is_empty());
    for release in releases {
        check(&release);
    }
}

fn gunzip(file: &Path) -> GzDecoder<File> {
    GzDecoder::new(File::open(file).unwrap())
}

/// Gives the user the release's home: its database, and a spool with a round that was not delivered.
pub(crate) fn restore_home(user: &User, release: &Path) {
    tar::Archive::new(gunzip(&release.join("home.tar.gz"))).unpack(user.path("home")).unwrap();
}

/// Starts PostgreSQL with the release's database.
pub(crate) fn restore_postgres(release: &Path) -> Postgres {
    let postgres = Postgres::start();
    let dump = read_to_string(gunzip(&release.join("postgres.sql.gz"))).unwrap();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let mut connection = PgConnection::connect(&postgres.url).await.unwrap();
        sqlx::raw_sql(AssertSqlSafe(dump)).execute(&mut connection).await.unwrap();
    });
    postgres
}

/// The id of a fleet's newest run. `latest` would not do, because another token started it.
fn newest_run(user: &User) -> String {
    user.run("runs --json").exits(0).json()["runs"][0]["run"].as_str().unwrap().to_owned()
}

/// The binary of an earlier release, for the tests that `tests/releases/check-old-programs` runs.
fn old_binary() -> PathBuf {
    std::env::var_os("REGATTA_OLD_BINARY").expect("REGATTA_OLD_BINARY names a binary").into()
}
