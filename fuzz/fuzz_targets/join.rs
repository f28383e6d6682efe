//! A complete join matches the reference model. The input selects the tables, the flags, the memory and a fault.
#![no_main]
#![allow(dead_code, reason = "the model also serves the property tests")]

#[path = "../../tests/model/case.rs"]
mod case;
#[path = "../../tests/model/reference.rs"]
mod reference;
#[path = "../../tests/model/runner.rs"]
mod runner;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use case::{Case, JOIN_TYPES, Random, STRATEGIES};
use spilljoin_common::Operation::{FlipBit, Open, Read, Rename, Reserve, Write};
use spilljoin_common::{ErrorKind, FaultInjector};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut bytes = input.iter();
    let rng = &mut Random(&mut |limit| bytes.next().map_or(0, |byte| usize::from(*byte) % limit));
    let failing_operation = rng.one_in(3).then(|| rng.choose(&[Open, Read, Write, Rename, Reserve, FlipBit]));
    let (fault_index, is_persistent) = (rng.next_below(200), rng.one_in(2));
    let (how, strategy, steps) = (rng.choose(&JOIN_TYPES), rng.choose(&STRATEGIES), rng.choose(&[1, 1, 2, 3]));
    let mut case = Case::new(rng, how, strategy, steps, true);

    let count = Arc::new(AtomicUsize::new(0));
    let (counter, should_fail) = (count.clone(), move |call_index: usize| {
        call_index == fault_index || (is_persistent && call_index > fault_index)
    });
    case.tuning.faults = FaultInjector::fail_when(move |operation| {
        Some(operation) == failing_operation && should_fail(counter.fetch_add(1, Relaxed))
    });
    if let Err(error) = case.check() {
        let kind = if failing_operation == Some(Reserve) { ErrorKind::Budget } else { ErrorKind::Io };
        assert!(count.load(Relaxed) > fault_index && error.kind() == kind, "{error} in {case:?}");
    }
});
