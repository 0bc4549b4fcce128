//! Parsers and templates recurse as deep as their own limits allow, which is past a usual thread's stack.

use std::io;

const STACK_BYTES: usize = 64 << 20;

pub fn run<T: Send>(work: impl FnOnce() -> T + Send) -> io::Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work)?;
        thread.join().map_err(|_| io::Error::other("an internal error, which the log describes"))
    })
}
