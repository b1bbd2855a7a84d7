//! Reading a socket together with the time at which its bytes arrived.

use std::{
    io::{self, IoSliceMut},
    os::fd::{AsFd, AsRawFd as _},
    time::SystemTime,
};

use nix::{
    fcntl::{FcntlArg, fcntl},
    sys::{
        resource::{Resource, getrlimit, setrlimit},
        socket::{ControlMessageOwned, MsgFlags, recvmsg},
    },
    unistd::close,
};

/// Only Linux stamps what arrives over TCP.
pub const STAMPS_ARRIVALS: bool = cfg!(target_os = "linux");

/// Asks the kernel to stamp arriving bytes. If it will not, [`receive`] gives no times.
pub fn stamp_arrivals(socket: &impl AsFd) {
    #[cfg(target_os = "linux")]
    {
        use nix::sys::socket::{setsockopt, sockopt::ReceiveTimestampns};
        let _ = setsockopt(socket, ReceiveTimestampns, &true);
    }
    #[cfg(not(target_os = "linux"))]
    let _ = socket;
}

/// Reads like `read`, and gives the time at which the last of those bytes arrived, if it was stamped.
pub fn receive(socket: &impl AsFd, buffer: &mut [u8]) -> io::Result<(usize, Option<SystemTime>)> {
    /// Room for one control message, aligned as its header must be.
    #[repr(align(8))]
    struct Control([u8; 64]);

    let (mut control, mut buffers) = (Control([0; 64]), [IoSliceMut::new(buffer)]);
    let socket = socket.as_fd().as_raw_fd();
    let message = recvmsg::<()>(socket, &mut buffers, Some(&mut control.0), MsgFlags::empty())?;
    Ok((message.bytes, message.cmsgs().ok().and_then(|mut all| all.find_map(stamp))))
}

fn stamp(message: ControlMessageOwned) -> Option<SystemTime> {
    match message {
        #[cfg(target_os = "linux")]
        ControlMessageOwned::ScmTimestampns(time) => {
            SystemTime::UNIX_EPOCH.checked_add(time.into())
        }
        _ => None,
    }
}

/// Makes room for `wanted` open files, or as near as is allowed, and returns the limit.
pub fn allow_open_files(wanted: u64) -> io::Result<u64> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let raised = wanted.min(hard);
    let is_raised = soft < raised && setrlimit(Resource::RLIMIT_NOFILE, raised, hard).is_ok();
    let limit = if is_raised { raised } else { soft };
    // Linux doubles its table of descriptors as it fills, and stops the thread for some
    // milliseconds each time. Using a high one now has that over with before anything is timed.
    let highest = i32::try_from(wanted.min(limit) - 1).unwrap_or(0);
    let _ = fcntl(std::fs::File::open("/dev/null")?, FcntlArg::F_DUPFD_CLOEXEC(highest))
        .and_then(close);
    Ok(limit)
}
