//! Android phones as agents. No test uses a real phone.

mod faults;
mod real_adb;
mod rounds;
mod stand_in;
