use crate::error::{c_string, checked};
use crate::{sized, sys, Link, LinkOptions, Module, Result};
use std::ffi::{c_void, CStr};
use std::os::raw::c_char;
use std::panic::{self, AssertUnwindSafe};
use std::ptr;

type Answer = std::result::Result<Option<*const c_void>, String>;
type Resolver = Box<dyn Fn(&str) -> Answer + Send + Sync>;

/// Memory and a symbol scope, which modules share. Any number of threads can link in it at once.
pub struct Session {
    raw: *mut sys::graft_session,
    _resolver: Option<Box<Resolver>>, // the outer box gives C a thin pointer that does not move
}

// SAFETY: every call that this crate makes on a session is documented as safe from any thread.
unsafe impl Send for Session {}
unsafe impl Sync for Session {}

/// The options of a [`Session`].
#[derive(Default)]
pub struct SessionBuilder {
    flags: u32,
    memory_limit: usize,
    resolver: Option<Resolver>,
}

impl SessionBuilder {
    fn with(mut self, flag: u32) -> Self {
        self.flags |= flag;
        self
    }

    /// Undefined symbols never resolve against the process.
    pub fn no_process_symbols(self) -> Self {
        self.with(sys::GRAFT_SESSION_NO_PROCESS_SYMBOLS)
    }

    /// Shows each link to GDB.
    pub fn gdb(self) -> Self {
        self.with(sys::GRAFT_SESSION_GDB)
    }

    /// Names each link's functions for perf.
    pub fn perf_map(self) -> Self {
        self.with(sys::GRAFT_SESSION_PERF_MAP)
    }

    /// The most bytes that the session may hold, linked code and data included.
    pub fn memory_limit(mut self, bytes: usize) -> Self {
        self.memory_limit = bytes;
        self
    }

    /// Asked for each symbol that [`Session::define`] and the published modules lack. `Ok(None)`
    /// lets the search go on to the process. An `Err` or a panic fails the link.
    pub fn resolver(mut self, resolver: impl Fn(&str) -> Answer + Send + Sync + 'static) -> Self {
        self.resolver = Some(Box::new(resolver));
        self
    }

    /// Asks the resolver only for what the process lacks.
    pub fn resolver_last(self) -> Self {
        self.with(sys::GRAFT_SESSION_RESOLVER_LAST)
    }

    /// Makes the session.
    pub fn build(self) -> Result<Session> {
        let mut options = sized!(sys::graft_session_options);
        options.flags = self.flags.into();
        options.memory_limit = self.memory_limit;
        // SAFETY: the options are valid, and the resolver lives as long as the session.
        let raw = checked(|error| unsafe { sys::graft_session_new(&options, error) })?;
        let resolver = self.resolver.map(Box::new);
        if let Some(resolver) = &resolver {
            let context = &**resolver as *const Resolver as *mut c_void;
            unsafe { sys::graft_session_set_resolver(raw, Some(resolve), context) };
        }
        Ok(Session {
            raw,
            _resolver: resolver,
        })
    }
}

unsafe extern "C" fn resolve(
    context: *mut c_void,
    link: *mut sys::graft_link,
    symbol: *const c_char,
) -> *mut c_void {
    // SAFETY: graft passes back the context from `build`, and a C string.
    let (resolver, symbol) = unsafe { (&*(context as *const Resolver), CStr::from_ptr(symbol)) };
    let answer = panic::catch_unwind(AssertUnwindSafe(|| resolver(&symbol.to_string_lossy())))
        .unwrap_or_else(|_| Err("the resolver panicked".into()));
    match answer {
        Ok(address) => address.unwrap_or(ptr::null()) as *mut c_void,
        Err(message) => {
            let message = c_string(message.replace('\0', "")).unwrap_or_default();
            unsafe { sys::graft_link_fail(link, sys::GRAFT_ERROR_UNDEFINED, message.as_ptr()) };
            ptr::null_mut()
        }
    }
}

impl Session {
    /// A session with the default options.
    pub fn new() -> Result<Self> {
        Self::builder().build()
    }

    /// For a session with other options.
    pub fn builder() -> SessionBuilder {
        SessionBuilder::default()
    }

    /// Gives `symbol` an address for later links, ahead of every other definition outside them.
    // graft stores the address, and only linked code follows it.
    #[allow(clippy::not_unsafe_ptr_arg_deref)]
    pub fn define(&self, symbol: &str, address: *const c_void) -> Result<()> {
        let symbol = c_string(symbol)?;
        checked(|error| unsafe { sys::graft_define(self.raw, symbol.as_ptr(), address, error) })?;
        Ok(())
    }

    /// Starts a link of many inputs.
    pub fn link<'i>(&self, options: &LinkOptions) -> Result<Link<'_, 'i>> {
        Link::new(self, options, 0)
    }

    /// Links one object or archive, and runs its constructors. `name` is for messages.
    ///
    /// # Safety
    ///
    /// As for [`Link::finish`].
    pub unsafe fn load(&self, name: &str, bytes: &[u8]) -> Result<Module<'_>> {
        let mut link = self.link(&LinkOptions::default())?;
        link.add(name, bytes);
        unsafe { link.finish() }
    }

    /// How many modules are loaded.
    pub fn module_count(&self) -> usize {
        let mut stats = sized!(sys::graft_session_stats);
        unsafe { sys::graft_session_get_stats(self.raw, &mut stats) };
        stats.modules
    }

    /// The handle, for calls through [`sys`].
    pub fn as_raw(&self) -> *mut sys::graft_session {
        self.raw
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // SAFETY: links and modules borrow the session, so none is left.
        unsafe { sys::graft_session_free(self.raw) }
    }
}
