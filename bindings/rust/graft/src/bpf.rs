//! BPF programs. graft confines them, so nothing here is `unsafe`.

use crate::error::{c_string, checked};
use crate::{sized, sys, Error, ErrorKind, Link, LinkOptions, Module, Result, Session};
use std::marker::PhantomData;
use std::os::raw::c_int;
use std::{io, ptr};

/// A linked BPF object.
#[derive(Debug)]
pub struct BpfModule<'s>(Module<'s>);

impl<'s> BpfModule<'s> {
    /// Links a BPF object. Native code is refused, and none of it runs. A run traps after
    /// `max_steps` instructions, unless that is zero.
    pub fn load(session: &'s Session, name: &str, bytes: &[u8], max_steps: u64) -> Result<Self> {
        let mut link = Link::new(
            session,
            &LinkOptions::default(),
            sys::GRAFT_LINK_DEFER_START,
        )?;
        let mut options = sized!(sys::graft_bpf_options);
        options.max_steps = max_steps;
        unsafe { sys::graft_bpf_configure(link.as_raw(), &options) };
        link.add(name, bytes);
        // SAFETY: a native module is never started, so it has no destructors to run either.
        let module = unsafe { link.finish() }?;
        if unsafe { sys::graft_module_is_bpf(module.as_raw()) } {
            return Ok(Self(module));
        }
        let message = format!("{name} holds native code, not BPF");
        Err(Error::new(ErrorKind::Unsupported, message))
    }

    /// The function of that name.
    pub fn program(&self, name: &str) -> Result<Program<'_>> {
        let name = c_string(name)?;
        let raw = checked(|error| unsafe {
            sys::graft_bpf_find_program(self.0.as_raw(), name.as_ptr(), error)
        })?;
        Ok(Program(raw, PhantomData))
    }

    /// The map of that name. There is none for a map of maps or of programs, whose values are
    /// pointers.
    pub fn map(&self, name: &str) -> Option<Map<'_>> {
        let name = c_string(name).ok()?;
        let raw = unsafe { sys::graft_bpf_find_map(self.0.as_raw(), name.as_ptr()) };
        if raw.is_null() {
            return None;
        }
        let mut info = sized!(sys::graft_bpf_map_info);
        unsafe { sys::graft_bpf_map_get_info(raw, &mut info) };
        let of_pointers = [
            sys::GRAFT_BPF_MAP_PROG_ARRAY,
            sys::GRAFT_BPF_MAP_ARRAY_OF_MAPS,
            sys::GRAFT_BPF_MAP_HASH_OF_MAPS,
        ];
        (!of_pointers.map(u64::from).contains(&info.type_)).then_some(Map {
            raw,
            key_size: info.key_size,
            value_size: info.value_size * info.cpu_count,
            _module: PhantomData,
        })
    }
}

/// A function that can be run.
#[derive(Clone, Copy)]
pub struct Program<'m>(*const sys::graft_bpf_program, PhantomData<&'m ()>);

// SAFETY: any thread may run a program or use a map, also while others do.
unsafe impl Send for Program<'_> {}
unsafe impl Sync for Program<'_> {}
unsafe impl Send for Map<'_> {}
unsafe impl Sync for Map<'_> {}

impl Program<'_> {
    fn run_with(&self, options: &sys::graft_bpf_run_options) -> Result<u64> {
        let mut result = 0;
        checked(|error| unsafe { sys::graft_bpf_run(self.0, options, &mut result, error) })?;
        Ok(result)
    }

    /// Runs it with these as r1 to r5, and returns r0.
    pub fn call(&self, arguments: [u64; 5]) -> Result<u64> {
        let mut options = sized!(sys::graft_bpf_run_options);
        options.arguments = arguments;
        self.run_with(&options)
    }

    /// Runs it on a copy of an Ethernet frame, and returns r0.
    pub fn run(&self, packet: &[u8]) -> Result<u64> {
        let mut options = sized!(sys::graft_bpf_run_options);
        options.data = packet.as_ptr().cast();
        options.data_size = packet.len();
        self.run_with(&options)
    }
}

/// A map. Its errors are the kernel's. A per-CPU map has one value for each CPU, end to end.
#[derive(Clone, Copy)]
pub struct Map<'m> {
    raw: *mut sys::graft_bpf_map,
    key_size: usize,
    value_size: usize,
    _module: PhantomData<&'m ()>,
}

fn pointer_to(bytes: &[u8], size: usize) -> io::Result<*const std::ffi::c_void> {
    if bytes.len() != size {
        let message = format!("the map takes {size} bytes here, and got {}", bytes.len());
        return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
    }
    Ok(if size == 0 {
        ptr::null()
    } else {
        bytes.as_ptr().cast()
    })
}

fn from_errno(result: c_int) -> io::Result<()> {
    match result {
        0 => Ok(()),
        _ => Err(io::Error::from_raw_os_error(-result)),
    }
}

impl Map<'_> {
    /// A copy of the key's value, if it has one.
    pub fn get(&self, key: &[u8]) -> io::Result<Option<Vec<u8>>> {
        let key = pointer_to(key, self.key_size)?;
        let mut value = vec![0u8; self.value_size];
        let result = unsafe { sys::graft_bpf_map_lookup(self.raw, key, value.as_mut_ptr().cast()) };
        match from_errno(result) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            other => other.map(|()| Some(value)),
        }
    }

    /// Adds the key, or replaces its value.
    pub fn insert(&self, key: &[u8], value: &[u8]) -> io::Result<()> {
        let key = pointer_to(key, self.key_size)?;
        let value = pointer_to(value, self.value_size)?;
        from_errno(unsafe { sys::graft_bpf_map_update(self.raw, key, value, sys::GRAFT_BPF_ANY) })
    }

    /// Deletes the key.
    pub fn remove(&self, key: &[u8]) -> io::Result<()> {
        let key = pointer_to(key, self.key_size)?;
        from_errno(unsafe { sys::graft_bpf_map_delete(self.raw, key) })
    }
}
