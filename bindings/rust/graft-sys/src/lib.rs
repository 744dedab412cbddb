//! The C interface of graft, a JIT linker. The headers in `library/include/graft` document it, and
//! the `graft` crate is a safe layer over it.

#![allow(non_camel_case_types, non_upper_case_globals)]

// `make rust-declarations` writes this file from the headers.
include!("declarations.rs");
