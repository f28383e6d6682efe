//! Takes the code that has finished running out of the resident set.
#![allow(unsafe_code, reason = "listing the loaded objects and advising their pages have no safe interface")]

/// Unmaps the resident pages of the read-only segments of every loaded object. They are read again on demand.
///
/// The interpreter's start-up and this library's relocation table leave over 10 MiB resident, which the command never
/// uses again, and which would count against its budget.
pub(crate) fn release_resident_code() {
    #[cfg(all(target_os = "linux", target_pointer_width = "64"))]
    {
        use std::ffi::{c_int, c_void};

        unsafe extern "C" fn release_object(object: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
            // SAFETY: the loader passes a valid description, with that many headers. A segment without write
            // permission has no private pages, so discarding its whole pages loses nothing.
            unsafe {
                let (object, page_bytes) = (&*object, libc::sysconf(libc::_SC_PAGESIZE) as u64);
                let segments = std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()).iter();
                for segment in segments.filter(|segment| segment.p_type == libc::PT_LOAD) {
                    let address = object.dlpi_addr + segment.p_vaddr;
                    let start = address.next_multiple_of(page_bytes);
                    let end = (address + segment.p_filesz) / page_bytes * page_bytes;
                    if segment.p_flags & libc::PF_W == 0 && start < end {
                        libc::madvise(start as *mut c_void, (end - start) as usize, libc::MADV_DONTNEED);
                    }
                }
            }
            0
        }
        // SAFETY: the callback has the required signature, and reads no user data.
        unsafe { libc::dl_iterate_phdr(Some(release_object), std::ptr::null_mut()) };
    }
}
