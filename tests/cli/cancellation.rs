//! `Monitor::stop` on jobs that are blocked on a FIFO.
#![cfg(test)]
#![cfg(target_os = "linux")]

use std::fs::File;
use std::io::{Read, Write};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use spilljoin::{ErrorKind, Join, Monitor, Output, Settings, Step};

use crate::support::TestDirectory;

/// Only a job that hangs takes this long.
const TIMEOUT: Duration = Duration::from_secs(120);

fn create_directory() -> TestDirectory {
    let dir = TestDirectory::new();
    dir.generate_csv("t.csv", "id,text", 50_000, |index| format!("{index},{index:090}"));
    dir.run_ok("mkfifo first second");
    dir
}

/// Starts a join of `left` with `t.csv`, and returns the receiver of its error kind.
fn start_job(dir: &TestDirectory, left: &str, output: &str, monitor: &Monitor) -> Receiver<Option<ErrorKind>> {
    let join = Join::new(dir.path(left), Step::on(dir.path("t.csv"), "id"));
    let output = Output::file(dir.path(output));
    let settings = Settings { monitor: Some(monitor.clone()), ..Settings::default() };
    let (sender, receiver) = channel();
    std::thread::spawn(move || sender.send(join.run(&output, &settings).err().map(|error| error.kind())));
    receiver
}

fn wait_until_stage(monitor: &Monitor, suffix: &str) {
    while !monitor.progress().stage.ends_with(suffix) {
        std::thread::yield_now();
    }
}

#[test]
fn stop_ends_a_job_that_waits_for_a_fifo_peer() {
    let dir = create_directory();
    for (left, output, last_opened_input) in [("first", "out.csv", "first"), ("t.csv", "first", "t.csv")] {
        let monitor = Monitor::default();
        let job = start_job(&dir, left, output, &monitor);
        wait_until_stage(&monitor, last_opened_input);
        assert!(job.recv_timeout(Duration::from_millis(100)).is_err());
        monitor.stop();
        assert_eq!(job.recv_timeout(TIMEOUT), Ok(Some(ErrorKind::Stopped)));
    }
}

#[test]
fn stop_ends_every_job_that_shares_the_monitor() {
    let (dir, monitor) = (create_directory(), Monitor::default());
    let reading_job = start_job(&dir, "first", "out.csv", &monitor);
    let mut idle_writer = File::options().write(true).open(dir.path("first")).unwrap();
    idle_writer.write_all(b"id\n1\n").unwrap();
    let writing_job = start_job(&dir, "t.csv", "second", &monitor);
    let mut idle_reader = File::open(dir.path("second")).unwrap();
    idle_reader.read_exact(&mut [0; 1000]).unwrap();
    monitor.stop();
    for job in [reading_job, writing_job] {
        assert_eq!(job.recv_timeout(TIMEOUT), Ok(Some(ErrorKind::Stopped)));
    }
    assert!(!dir.path("out.csv").exists());
}
