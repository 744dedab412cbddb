use crate::error::c_string;
use crate::{sized, sys, Error, ErrorKind, Result, Session};
use std::borrow::Cow;
use std::ffi::{c_void, CStr};
use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::{fmt, mem};

/// What one link made. Dropping it unloads it, as soon as no other module depends on it.
pub struct Module<'s> {
    raw: *mut sys::graft_module,
    _session: PhantomData<&'s Session>,
}

// SAFETY: every call that this crate makes on a module is documented as safe from any thread.
unsafe impl Send for Module<'_> {}
unsafe impl Sync for Module<'_> {}

impl Module<'_> {
    pub(crate) fn new(raw: *mut sys::graft_module) -> Self {
        Self {
            raw,
            _session: PhantomData,
        }
    }

    /// What messages call it.
    pub fn name(&self) -> Cow<'_, str> {
        unsafe { CStr::from_ptr(sys::graft_module_name(self.raw)) }.to_string_lossy()
    }

    /// An export, by its C name. That of a thread-local is the calling thread's.
    pub fn symbol(&self, name: &str) -> Option<Symbol<'_>> {
        let name = c_string(name).ok()?;
        let address = NonNull::new(unsafe { sys::graft_lookup(self.raw, name.as_ptr()) })?;
        Some(Symbol {
            address,
            _module: PhantomData,
        })
    }

    /// An exported function.
    ///
    /// # Safety
    ///
    /// It must have the type `F`. If that is not an `unsafe fn`, every call must be sound.
    pub unsafe fn function<F: FunctionType>(&self, name: &str) -> Result<Function<'_, F>> {
        let symbol = self.symbol(name).ok_or_else(|| {
            let message = format!("{} exports no symbol {name:?}", self.name());
            Error::new(ErrorKind::Undefined, message)
        })?;
        Ok(Function {
            // SAFETY: a FunctionType is a function pointer.
            pointer: unsafe { mem::transmute_copy(&symbol.address) },
            _module: PhantomData,
        })
    }

    /// The names of its exports.
    pub fn exports(&self) -> impl Iterator<Item = Cow<'_, str>> {
        let raw = self.raw;
        (0..).map_while(move |index| {
            let mut export = sized!(sys::graft_export);
            unsafe { sys::graft_module_get_export(raw, index, &mut export) }
                .then(|| unsafe { CStr::from_ptr(export.name) }.to_string_lossy())
        })
    }

    /// The handle, for calls through [`sys`].
    pub fn as_raw(&self) -> *mut sys::graft_module {
        self.raw
    }
}

impl fmt::Debug for Module<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_tuple("Module").field(&self.name()).finish()
    }
}

impl Drop for Module<'_> {
    fn drop(&mut self) {
        // SAFETY: symbols borrow the module, so no call through one is running.
        unsafe { sys::graft_unload_when_unused(self.raw, ptr::null_mut()) };
    }
}

/// The address of an export, which borrows its module.
#[derive(Clone, Copy, Debug)]
pub struct Symbol<'m> {
    address: NonNull<c_void>,
    _module: PhantomData<&'m ()>,
}

impl<'m> Symbol<'m> {
    /// The address, without the borrow.
    pub fn as_ptr<T>(self) -> *mut T {
        self.address.as_ptr().cast()
    }

    /// The variable there.
    ///
    /// # Safety
    ///
    /// It must be a `T`, and change only as `T` allows: use an atomic for one that native code
    /// writes. A thread-local must not be used after its thread ends.
    pub unsafe fn as_ref<T>(self) -> &'m T {
        unsafe { &*self.as_ptr() }
    }
}

/// A function, which borrows its module. It is called through `call`, and not through `Deref`,
/// because a bare function pointer could be copied out and outlive the module.
#[derive(Clone, Copy, Debug)]
pub struct Function<'m, F> {
    pointer: F,
    _module: PhantomData<&'m ()>,
}

/// `extern "C" fn` and `unsafe extern "C" fn`, with up to ten parameters.
pub trait FunctionType: Copy + sealed::Sealed {}

mod sealed {
    pub trait Sealed {}
}

macro_rules! function_types {
    () => { function_types!(@one); };
    ($name:ident: $type:ident $(, $names:ident: $types:ident)*) => {
        function_types!(@one $name: $type $(, $names: $types)*);
        function_types!($($names: $types),*);
    };
    (@one $($name:ident: $type:ident),*) => {
        impl<R, $($type),*> sealed::Sealed for extern "C" fn($($type),*) -> R {}
        impl<R, $($type),*> FunctionType for extern "C" fn($($type),*) -> R {}
        impl<R, $($type),*> sealed::Sealed for unsafe extern "C" fn($($type),*) -> R {}
        impl<R, $($type),*> FunctionType for unsafe extern "C" fn($($type),*) -> R {}

        #[allow(clippy::too_many_arguments)]
        impl<R, $($type),*> Function<'_, extern "C" fn($($type),*) -> R> {
            /// Calls it.
            pub fn call(&self, $($name: $type),*) -> R {
                (self.pointer)($($name),*)
            }
        }

        #[allow(clippy::too_many_arguments)]
        impl<R, $($type),*> Function<'_, unsafe extern "C" fn($($type),*) -> R> {
            /// Calls it.
            ///
            /// # Safety
            ///
            /// As the function itself requires.
            pub unsafe fn call(&self, $($name: $type),*) -> R {
                unsafe { (self.pointer)($($name),*) }
            }
        }
    };
}

function_types!(a: A, b: B, c: C, d: D, e: E, f: F, g: G, h: H, i: I, j: J);
