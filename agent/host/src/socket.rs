//! Reading a socket together with the time at which its bytes arrived.

use std::{
    io::{self, IoSliceMut},
    os::fd::{AsFd, AsRawFd as _},
    time::SystemTime,
};

use nix::sys::{
    resource::{Resource, getrlimit, setrlimit},
    socket::{ControlMessageOwned, MsgFlags, recvmsg},
};

/// Asks the kernel to stamp arriving bytes. Only Linux does so for TCP.
pub fn stamp_arrivals(socket: &impl AsFd) -> bool {
    #[cfg(target_os = "linux")]
    {
        use nix::sys::socket::{setsockopt, sockopt::ReceiveTimestampns};
        setsockopt(socket, ReceiveTimestampns, &true).is_ok()
    }
    #[cfg(not(target_os = "linux"))]
    {
        let _ = socket;
        false
    }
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

/// Raises the limit on open files to `wanted`, or as near as is allowed, and returns the limit.
pub fn allow_open_files(wanted: u64) -> io::Result<u64> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let raised = wanted.min(hard);
    let is_raised = soft < raised && setrlimit(Resource::RLIMIT_NOFILE, raised, hard).is_ok();
    Ok(if is_raised { raised } else { soft })
}
