use crate::sys;
use std::ffi::{CStr, CString};
use std::{fmt, ptr};

/// The result of a call that can fail.
pub type Result<T> = std::result::Result<T, Error>;

/// What went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument makes no sense.
    Usage,
    /// An allocation failed, or would pass the session's limit.
    NoMemory,
    /// A system call or the dynamic loader failed.
    System,
    /// An input is damaged.
    Malformed,
    /// An input needs something that graft does not do.
    Unsupported,
    /// Symbols have no definition.
    Undefined,
    /// A symbol has two definitions.
    Duplicate,
    /// A value does not fit the field that must hold it.
    OutOfReach,
    /// The process has too little room for thread-locals at fixed offsets.
    StaticTls,
    /// Other modules depend on the module.
    InUse,
    /// A pass failed the link.
    Pass,
    /// A BPF program broke a rule as it ran.
    Trap,
    /// A reload cannot carry the running program's state over.
    Incompatible,
    /// A kind that a later library has added.
    Other,
}

impl ErrorKind {
    fn from_c(kind: sys::graft_error_kind) -> Self {
        match kind {
            sys::GRAFT_ERROR_USAGE => Self::Usage,
            sys::GRAFT_ERROR_NO_MEMORY => Self::NoMemory,
            sys::GRAFT_ERROR_SYSTEM => Self::System,
            sys::GRAFT_ERROR_MALFORMED => Self::Malformed,
            sys::GRAFT_ERROR_UNSUPPORTED => Self::Unsupported,
            sys::GRAFT_ERROR_UNDEFINED => Self::Undefined,
            sys::GRAFT_ERROR_DUPLICATE => Self::Duplicate,
            sys::GRAFT_ERROR_OUT_OF_REACH => Self::OutOfReach,
            sys::GRAFT_ERROR_STATIC_TLS => Self::StaticTls,
            sys::GRAFT_ERROR_IN_USE => Self::InUse,
            sys::GRAFT_ERROR_PASS => Self::Pass,
            sys::GRAFT_ERROR_TRAP => Self::Trap,
            sys::GRAFT_ERROR_INCOMPATIBLE => Self::Incompatible,
            _ => Self::Other,
        }
    }
}

/// A failure. It displays as graft's message, which names the object, the cause and the remedy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: String) -> Self {
        Self { kind, message }
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Makes a C call whose last parameter is a `graft_error **`.
pub(crate) fn checked<T>(call: impl FnOnce(*mut *mut sys::graft_error) -> T) -> Result<T> {
    let mut raw = ptr::null_mut();
    let value = call(&mut raw);
    if raw.is_null() {
        return Ok(value);
    }
    // SAFETY: the call has stored an error, which is ours to read and free.
    unsafe {
        let message = CStr::from_ptr(sys::graft_error_message(raw));
        let error = Error::new(
            ErrorKind::from_c(sys::graft_error_kind_of(raw)),
            message.to_string_lossy().into_owned(),
        );
        sys::graft_error_free(raw);
        Err(error)
    }
}

pub(crate) fn c_string(name: impl AsRef<[u8]>) -> Result<CString> {
    CString::new(name.as_ref()).map_err(|_| {
        let name = String::from_utf8_lossy(name.as_ref());
        Error::new(ErrorKind::Usage, format!("{name:?} holds a NUL character"))
    })
}
