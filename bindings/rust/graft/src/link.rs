use crate::error::{c_string, checked};
use crate::{sized, sys, Error, Module, Result, Session};
use std::ffi::CString;
use std::marker::PhantomData;
use std::os::raw::c_char;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{mem, ptr};

/// The options of a [`Link`].
#[derive(Clone, Debug, Default)]
pub struct LinkOptions {
    name: Option<String>,
    flags: u32,
}

impl LinkOptions {
    fn with(mut self, flag: u32) -> Self {
        self.flags |= flag;
        self
    }

    /// What messages call the module. By default it has the name of its first input.
    pub fn name(mut self, name: &str) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Later links resolve against the module, until it is dropped.
    pub fn publish(self) -> Self {
        self.with(sys::GRAFT_LINK_PUBLISH)
    }

    /// Weak and common definitions give way to those of published modules.
    pub fn share_weak(self) -> Self {
        self.with(sys::GRAFT_LINK_SHARE_WEAK)
    }

    /// Drops what the roots and constructors do not need.
    pub fn gc_sections(self) -> Self {
        self.with(sys::GRAFT_LINK_GC_SECTIONS)
    }
}

/// The inputs of a link that has not run yet. It borrows its session for `'s` and their bytes for
/// `'i`. It keeps the first failure, and [`finish`](Self::finish) reports it.
pub struct Link<'s, 'i> {
    raw: *mut sys::graft_link,
    bad_name: Option<Error>,
    _borrows: PhantomData<(&'s Session, &'i [u8])>,
}

// SAFETY: a link may move between threads, as long as one uses it at a time.
unsafe impl Send for Link<'_, '_> {}

impl<'s, 'i> Link<'s, 'i> {
    pub(crate) fn new(session: &'s Session, options: &LinkOptions, flags: u32) -> Result<Self> {
        let name: Option<CString> = options.name.as_ref().map(c_string).transpose()?;
        let mut raw_options = sized!(sys::graft_link_options);
        raw_options.flags = (options.flags | flags).into();
        raw_options.name = name.as_ref().map_or(ptr::null(), |name| name.as_ptr());
        let raw =
            checked(|error| unsafe { sys::graft_link_new(session.as_raw(), &raw_options, error) })?;
        Ok(Self {
            raw,
            bad_name: None,
            _borrows: PhantomData,
        })
    }

    fn with_name(
        &mut self,
        name: &[u8],
        call: impl FnOnce(*mut sys::graft_link, *const c_char) -> bool,
    ) -> &mut Self {
        match c_string(name) {
            Ok(name) => _ = call(self.raw, name.as_ptr()),
            Err(error) => _ = self.bad_name.get_or_insert(error),
        }
        self
    }

    /// Adds an object or an archive. `name` is for messages.
    pub fn add(&mut self, name: &str, bytes: &'i [u8]) -> &mut Self {
        self.with_name(name.as_bytes(), |link, name| unsafe {
            sys::graft_link_add(link, name, bytes.as_ptr().cast(), bytes.len(), 0)
        })
    }

    /// Adds an object, an archive or a shared library from a file.
    ///
    /// # Safety
    ///
    /// A shared library is opened at once, and its constructors run. Any other file is mapped, so
    /// it must not change until the link ends.
    pub unsafe fn add_file(&mut self, path: impl AsRef<Path>) -> &mut Self {
        self.with_name(path.as_ref().as_os_str().as_bytes(), |link, path| unsafe {
            sys::graft_link_add_file(link, path, 0)
        })
    }

    /// Adds a shared library that the dynamic loader finds by name, such as `libm.so.6`.
    ///
    /// # Safety
    ///
    /// The library's constructors run.
    pub unsafe fn add_library(&mut self, name: &str) -> &mut Self {
        self.with_name(name.as_bytes(), |link, name| unsafe {
            sys::graft_link_add_library(link, name, 0)
        })
    }

    /// Requires `symbol`: it is pulled from archives, and survives dropping unused sections.
    pub fn add_root(&mut self, symbol: &str) -> &mut Self {
        self.with_name(symbol.as_bytes(), |link, symbol| unsafe {
            sys::graft_link_add_root(link, symbol)
        })
    }

    /// Links, and runs the constructors.
    ///
    /// # Safety
    ///
    /// Native code has all the rights of the process. Its constructors, and its destructors when
    /// the module is dropped, must be sound, and must leave no thread running in it. Each address
    /// from [`Session::define`] or the resolver must be what the code takes it for.
    pub unsafe fn finish(mut self) -> Result<Module<'s>> {
        if let Some(error) = self.bad_name.take() {
            return Err(error);
        }
        let raw = mem::replace(&mut self.raw, ptr::null_mut());
        checked(|error| unsafe { sys::graft_link_finish(raw, error) }).map(Module::new)
    }

    /// The handle, for calls through [`sys`].
    pub fn as_raw(&self) -> *mut sys::graft_link {
        self.raw
    }
}

impl Drop for Link<'_, '_> {
    fn drop(&mut self) {
        unsafe { sys::graft_link_cancel(self.raw) }
    }
}
