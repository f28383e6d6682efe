//! The interval index against a linear scan, and the queue of a sweep.
#![allow(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

use spilljoin_common::MIB;
use spilljoin_sort::{
    BoundFields, BoundRef, CompressionPolicy, ExternalSorter, IntervalTable, KeyOrder, PassQueue, QueuedRecord,
    SortOrder, SortResult, SpillManager, TableLimit, hash_key,
};
use spilljoin_storage::RuntimeEnv;
use spilljoin_types::{Record, push_length_prefixed};

fn create_spill_manager() -> SpillManager {
    SpillManager::new(
        &RuntimeEnv::with_memory(64 * MIB),
        1,
        256,
        2,
        CompressionPolicy { level: 1, after_bytes: u64::MAX },
    )
}

fn scramble(index: u64) -> u64 {
    hash_key(&index.to_le_bytes())
}

fn build_table(intervals: &[(u64, u64)], spill: &SpillManager) -> IntervalTable {
    let fields = BoundFields { start: 1, end: Some(2), trailer_bytes: 0 };
    let order = SortOrder { key_order: KeyOrder::Hash, secondary_sort_key: Some(fields.start) };
    let sorter = ExternalSorter::new(spill, order, 1, 1, 16 * MIB);
    let mut local_sorter = sorter.create_local_sorters().unwrap().remove(0);
    for (index, (start, end)) in (0_u64..).zip(intervals) {
        let (key, mut record) = ([index as u8 % 2], Vec::new());
        Record::begin(&key, &mut record);
        [index, *start, *end].iter().for_each(|field| push_length_prefixed(&field.to_be_bytes(), &mut record));
        local_sorter.push(hash_key(&key), Record(&record)).unwrap();
    }
    local_sorter.finish().unwrap();
    let SortResult::InMemory(sorted) = sorter.finish().unwrap() else { panic!("the records were spilled") };
    IntervalTable::from_sorted(&sorted, fields, TableLimit { max_bytes: 16 * MIB, caller_row_bytes: 0 }, spill)
        .unwrap()
        .unwrap()
}

#[test]
fn search_finds_exactly_the_overlapping_rows_however_they_nest() {
    let spill = create_spill_manager();
    let shapes: [fn(u64) -> (u64, u64); 4] = [
        |index| (index + 1, index + 3),
        |index| (index + 1, 20_000 - index),
        |index| (index + 1, if index % 3001 == 0 { index + 7000 } else { index + 1 }),
        |index| (scramble(index) % 9999 + 1, scramble(index) % 9999 + 1 + (1 << (scramble(!index) % 97 / 8))),
    ];
    for shape in shapes {
        let intervals = Vec::from_iter((0..10_000).map(shape));
        let table = build_table(&intervals, &spill);
        for probe in 0..400 {
            let (key, start) = ([probe as u8 % 3], scramble(probe) % 21_000 + 1);
            let [start, end] = [start, start + probe % 5].map(|prefix| BoundRef { prefix, suffix: &[] });
            let mut searches = [table.create_search(table.find_key_rows(hash_key(&key), &key), end, false)];
            table.run_searches(&mut searches);
            let get_index = |row| u64::from_be_bytes(table.get_record(row).payload_field(0).try_into().unwrap());
            let mut actual = Vec::from_iter(table.list_open_rows(searches[0].earlier_rows(), start).map(get_index));
            actual.sort_unstable();
            let overlapping = (0..).zip(&intervals).filter(|(_, row)| row.0 <= end.prefix && start.prefix <= row.1);
            let expected = overlapping.map(|(index, _)| index).filter(|index| index % 2 == u64::from(key[0]));
            assert_eq!(actual, Vec::from_iter(expected));
        }
    }
}

#[test]
fn queue_delivers_each_record_in_its_pass_after_few_moves() {
    let (spill, pass_count) = (create_spill_manager(), 600);
    let (queue, mut delivered, mut move_count) = (PassQueue::new(&spill), Vec::new(), 0);
    let create_record = |pass: u32| [vec![0, 0], vec![pass as u8; pass as usize]].concat();
    for index in 0..pass_count {
        let mut local_queue = queue.create_local_queue(index, 0, 500);
        for pass in (1..pass_count).filter(|_| index == 0) {
            local_queue
                .push(QueuedRecord { pass, state: &pass.to_be_bytes(), record: Record(&create_record(pass)) })
                .unwrap();
        }
        let mut visit = |queued: QueuedRecord<'_>| {
            assert_eq!(
                (queued.state, queued.record.0),
                (&queued.pass.to_be_bytes()[..], &create_record(queued.pass)[..])
            );
            move_count += 1;
            if queued.pass > index {
                return local_queue.push(queued);
            }
            delivered.push((index, queued.pass));
            Ok(())
        };
        while index > 0 && queue.visit_next_run(index, &mut visit).unwrap() {}
        local_queue.flush().unwrap();
    }
    assert_eq!(delivered, Vec::from_iter((1..pass_count).map(|pass| (pass, pass))));
    assert!(move_count <= 3 * pass_count, "{move_count}");
}
