//! Arrays backed by anonymous memory maps, and cache prefetching.
#![allow(unsafe_code, reason = "remapping, casting a map and prefetching cannot be done in safe code")]

use std::marker::PhantomData;
use std::ops::{BitXor, Deref, DerefMut};

use bytemuck::Pod;
use memmap2::MmapMut;

use crate::{Error, ErrorKind, Reservation, Result, Size};

/// A zero-initialized array that is unmapped on drop. Memory freed to the allocator may stay resident; this does not.
#[derive(Debug)]
pub struct MappedArray<T> {
    map: MmapMut,
    reservation: Reservation,
    item: PhantomData<T>,
}

impl<T: Pod> MappedArray<T> {
    /// Maps as many items as fit in `reservation`.
    pub fn new(reservation: Reservation) -> Result<Self> {
        let bytes = reservation.bytes() / size_of::<T>() * size_of::<T>();
        let map = MmapMut::map_anon(bytes).map_err(|error| {
            Error::new(ErrorKind::Budget, format!("the system refused {} of memory: {error}", Size::of(bytes)))
                .remedy("lower --memory")
                .with_source(error)
        })?;
        // Huge pages make random access several times faster. The advice is optional, so its error is ignored.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        Ok(Self { map, reservation, item: PhantomData })
    }

    /// Unmaps all but the first `len` items and shrinks the reservation, if the platform supports `mremap`.
    pub fn truncate(&mut self, len: usize) {
        let bytes = len.max(1) * size_of::<T>();
        #[cfg(target_os = "linux")]
        // SAFETY: the map is anonymous and only shrinks, and `&mut self` means that nothing points into it.
        if bytes < self.map.len() && unsafe { self.map.remap(bytes, memmap2::RemapOptions::new()) }.is_ok() {
            self.reservation.shrink_to(bytes.next_multiple_of(rustix::param::page_size()));
        }
    }
}

impl<T: Pod> Deref for MappedArray<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the map is page-aligned and a whole number of items long, and any bytes are a valid `Pod`.
        unsafe { std::slice::from_raw_parts(self.map.as_ptr().cast(), self.map.len() / size_of::<T>()) }
    }
}

impl<T: Pod> DerefMut for MappedArray<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`, and `&mut self` makes the borrow unique.
        unsafe { std::slice::from_raw_parts_mut(self.map.as_mut_ptr().cast(), self.map.len() / size_of::<T>()) }
    }
}

/// Reads `values` to load them into the CPU cache. The loads of this short loop overlap, and unlike prefetch
/// instructions they cannot be dropped.
#[inline(always)]
pub fn load_into_cache<T: Default + BitXor<Output = T>>(values: impl Iterator<Item = T>) {
    let mut combined = T::default();
    for value in values {
        combined = combined ^ value;
    }
    std::hint::black_box(combined);
}

/// Issues a prefetch for `items[index]`. `index` may be out of range.
#[inline(always)]
pub fn prefetch<T>(items: &[T], index: usize) {
    let address = items.as_ptr().wrapping_add(index);
    // SAFETY: a prefetch reads nothing and never faults, whatever the address.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}
