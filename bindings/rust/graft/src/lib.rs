//! graft turns relocatable objects into running code inside this process.
//!
//! ```no_run
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let session = graft::Session::new()?;
//! let bytes = std::fs::read("plugin.o")?;
//! // SAFETY: the plugin is trusted, and `add` has this type.
//! let module = unsafe { session.load("plugin.o", &bytes)? };
//! let add = unsafe { module.function::<extern "C" fn(i32, i32) -> i32>("add")? };
//! assert_eq!(add.call(2, 3), 5);
//! # Ok(()) }
//! ```
//!
//! Two things are `unsafe`, because no linker can check them: trusting native code, and saying what
//! type a symbol has. The borrow checker does the rest. A symbol cannot outlive its module:
//!
//! ```compile_fail,E0505
//! # let session = graft::Session::new().unwrap();
//! let module = unsafe { session.load("plugin.o", &[]) }.unwrap();
//! let answer = unsafe { module.function::<extern "C" fn() -> i32>("answer") }.unwrap();
//! drop(module);
//! answer.call();
//! ```
//!
//! Nor can a module outlive its session:
//!
//! ```compile_fail,E0505
//! let session = graft::Session::new().unwrap();
//! let module = unsafe { session.load("plugin.o", &[]) }.unwrap();
//! drop(session);
//! module.symbol("answer");
//! ```
//!
//! [BPF](bpf) is confined, so it needs no `unsafe` at all.

#![warn(missing_docs)]
#![deny(unsafe_op_in_unsafe_fn)]

pub mod bpf;
mod error;
mod link;
mod module;
mod session;

pub use error::{Error, ErrorKind, Result};
pub use graft_sys as sys;
pub use link::{Link, LinkOptions};
pub use module::{Function, FunctionType, Module, Symbol};
pub use session::{Session, SessionBuilder};

/// A C struct that starts with its size, and is otherwise zero, which is every field's default.
macro_rules! sized {
    ($type:ty) => {{
        // SAFETY: these structs hold only numbers, raw pointers and optional function pointers.
        let mut value: $type = unsafe { std::mem::zeroed() };
        value.size = std::mem::size_of::<$type>();
        value
    }};
}
pub(crate) use sized;
