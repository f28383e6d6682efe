//! The resources and files of one job. Its inputs and outputs are checked against each other, and its outputs are
//! committed together.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use parking_lot::Mutex;
use spilljoin_common::{Error, MIB, Reservation, Result, Size, format_for_message, get_core_count};
use spilljoin_datasource::includes_file;
use spilljoin_planner::{Output, PlannerOptions, Strategy};
#[cfg(feature = "remote")]
use spilljoin_remote::RoutingFileSystem;
use spilljoin_storage::{FileStatus, InputFile, OutputFile, RuntimeEnv, TempSpace, format_location};
use spilljoin_types::{Input, RejectedRowHandler};

use crate::host::{self, SystemMemory};
use crate::monitor::Monitor;
use crate::output_directory::{JobDirectory, check_directory_overlap};
use crate::report::Stats;
use crate::settings::Settings;

const MIN_BUDGET_BYTES: u64 = 16 * MIB as u64;
const MAX_THREAD_COUNT: usize = 1024;
/// The pages of the program's code that a job may still fault in.
const CODE_BYTES: u64 = 3 * MIB as u64;
const PROCESS_PURPOSE: &str = "the program itself";

pub(crate) struct JobContext {
    pub settings: Settings,
    pub env: RuntimeEnv,
    pub monitor: Monitor,
    system_memory: SystemMemory,
    files: Mutex<JobFiles>,
    /// The file system of `env`.
    #[cfg(feature = "remote")]
    router: Arc<RoutingFileSystem>,
    pub rejected_row_handler: Option<RejectedRowHandler>,
    stats_file: Option<OutputFile>,
    start_time: Instant,
    process_memory: Reservation,
    /// The resident code at the start, if the budget covers the process.
    initial_code_bytes: Option<u64>,
    uses_delta_kernel: AtomicBool,
}

#[derive(Default)]
struct JobFiles {
    inputs: Vec<InputFile>,
    /// The paths of the inputs as given: files, directories and globs.
    input_paths: Vec<PathBuf>,
    outputs: Vec<OutputFile>,
}

impl JobContext {
    pub fn new(settings: Settings) -> Result<Self> {
        let start_time = Instant::now();
        let system_memory = SystemMemory::read(Path::new("/"));
        let process_bytes =
            if settings.covers_process { host::get_resident_bytes().unwrap_or(0) + CODE_BYTES } else { 0 };
        let budget_bytes = choose_budget(&settings, system_memory, process_bytes)?;
        let (faults, monitor) = (settings.tuning.faults.clone(), settings.monitor.clone().unwrap_or_default());
        let max_temp_bytes = settings.max_temp.map(|size| size.0);
        let temp_space = TempSpace::new(choose_temp_directory(&settings)?, max_temp_bytes, faults.clone());
        let thread_count = settings.threads.unwrap_or_else(get_core_count).clamp(1, MAX_THREAD_COUNT);
        let env = RuntimeEnv::new(budget_bytes, thread_count, temp_space, monitor.create_token(), faults);
        #[cfg(feature = "remote")]
        let router = RoutingFileSystem::new(
            &settings.storage_options,
            settings.credentials,
            &env.memory_pool,
            &env.cancellation,
        )
        .map(Arc::new)?;
        #[cfg(feature = "remote")]
        let env = RuntimeEnv { file_system: router.clone(), ..env };
        let mut job = Self {
            #[cfg(feature = "remote")]
            router,
            process_memory: env.memory_pool.reserve(process_bytes as usize, PROCESS_PURPOSE)?,
            initial_code_bytes: settings.covers_process.then(host::get_resident_file_bytes).flatten(),
            uses_delta_kernel: AtomicBool::new(false),
            settings,
            env,
            monitor,
            system_memory,
            files: Mutex::default(),
            rejected_row_handler: None,
            stats_file: None,
            start_time,
        };
        job.stats_file = job.settings.stats.as_deref().map(|path| job.create_output(path)).transpose()?;
        if let Some(path) = &job.settings.rejects {
            let file = Mutex::new(job.create_output(path)?);
            job.rejected_row_handler = Some(Arc::new(move |rows| file.lock().append(rows)));
        }
        Ok(job)
    }

    /// Records that the job reads a Delta table, whose kernel has more code than [`CODE_BYTES`] allows for.
    pub fn register_delta_kernel(&self) {
        self.uses_delta_kernel.store(true, Relaxed);
    }

    /// Reserves the code that opening Delta tables has made resident. Half of [`CODE_BYTES`] is meant for that phase.
    pub fn reserve_loaded_code(&mut self) -> Result<()> {
        let initial_bytes = self.initial_code_bytes.filter(|_| self.uses_delta_kernel.load(Relaxed));
        let Some(initial_bytes) = initial_bytes else { return Ok(()) };
        let added_bytes = host::get_resident_file_bytes().unwrap_or(0).saturating_sub(initial_bytes + CODE_BYTES / 2);
        self.process_memory.grow_to(self.process_memory.bytes() + added_bytes as usize, PROCESS_PURPOSE)
    }

    /// Returns the options for planning this job with `strategy`.
    pub fn get_planner_options(&self, strategy: Strategy) -> PlannerOptions<'_> {
        let RuntimeEnv { memory_pool, temp_space, .. } = &self.env;
        let page_cache_bytes = self.system_memory.available_bytes.saturating_sub(memory_pool.limit_bytes() as u64);
        let is_in_ram = host::is_ram_backed(temp_space.directory());
        PlannerOptions {
            env: &self.env,
            tuning: &self.settings.tuning,
            strategy,
            has_explicit_thread_count: self.settings.threads.is_some(),
            spill_compression: self.settings.spill_compression,
            max_raw_spill_bytes: if is_in_ram {
                0
            } else {
                (page_cache_bytes / 2).min(temp_space.get_free_bytes() / 4)
            },
        }
    }

    /// Creates an output that [`Self::commit`] commits.
    pub fn create_output(&self, path: &Path) -> Result<OutputFile> {
        let output = OutputFile::create(path, &self.env)?;
        let mut files = self.files.lock();
        files.inputs.iter().try_for_each(|input| check_not_overwritten(input, &output))?;
        if let Some(output_path) = output.path() {
            files.input_paths.iter().try_for_each(|input_path| check_output_path(input_path, output_path))?;
        }
        let is_same_destination = |other: &OutputFile| {
            other.collides_with(&output) || [other.name(), output.name()] == ["standard output"; 2]
        };
        if files.outputs.iter().any(is_same_destination) {
            let error = Error::usage("two outputs resolve to this same destination");
            return Err(error.in_file(output.name()).remedy("give each its own file"));
        }
        files.outputs.push(output.clone());
        Ok(output)
    }

    /// Returns the environment in which `input` is read, with its own storage options.
    #[cfg_attr(not(feature = "remote"), expect(unused_variables, reason = "only object stores have options"))]
    pub fn create_input_env(&self, input: &Input) -> Result<RuntimeEnv> {
        #[cfg(feature = "remote")]
        if self.router.is_changed_by(&input.storage_options, input.credentials) {
            let file_system = Arc::new(self.router.with_overrides(&input.storage_options, input.credentials)?);
            return Ok(RuntimeEnv { file_system, ..self.env.clone() });
        }
        Ok(self.env.clone())
    }

    /// Rejects any output that the directory or glob `input_path` would read.
    pub fn register_input_path(&self, input_path: &Path) -> Result<()> {
        let mut files = self.files.lock();
        files.outputs.iter().filter_map(OutputFile::path).try_for_each(|path| check_output_path(input_path, path))?;
        files.input_paths.push(input_path.to_owned());
        Ok(())
    }

    /// Returns whether `path` is an existing directory.
    pub fn is_directory(&self, path: &Path) -> bool {
        self.env.file_system.get_status(path) == Some(FileStatus::Directory)
    }

    /// Creates the directory of `output`, after all inputs are open and all other outputs are created.
    pub fn create_directory(&self, output: &Output) -> Result<JobDirectory> {
        let files = self.files.lock();
        check_directory_overlap(output, &files.input_paths, &files.inputs, &files.outputs, &self.env)?;
        JobDirectory::create(output, &self.env)
    }

    /// Protects `file` from being overwritten, and makes the job fail if it changes.
    pub fn register_input(&self, file: InputFile) -> Result<()> {
        let mut files = self.files.lock();
        files.outputs.iter().try_for_each(|output| check_not_overwritten(&file, output))?;
        files.inputs.push(file);
        Ok(())
    }

    /// Returns the peak resident memory of the process, or the peak of the reservations if that is unknown.
    pub fn get_peak_memory_bytes(&self) -> u64 {
        host::get_peak_resident_bytes().unwrap_or(self.env.memory_pool.peak_bytes() as u64)
    }

    /// Fails if an input has changed, the job was cancelled, or `warnings` are errors.
    pub fn check_result(&self, warnings: &[String]) -> Result<()> {
        self.files.lock().inputs.iter().try_for_each(InputFile::check_unchanged)?;
        self.env.cancellation.check()?;
        self.settings.check_warnings(warnings)
    }

    /// Adds the job's resource usage to `stats`, and commits every output file and the `directory`.
    pub fn commit(&self, mut stats: Stats, directory: Option<&JobDirectory>) -> Result<Stats> {
        self.check_result(&stats.warnings)?;
        stats.spilled_bytes = self.env.temp_space.written_bytes();
        let traffic = self.env.file_system.get_traffic();
        (stats.remote_requests, stats.downloaded_bytes) = (traffic.request_count, traffic.received_bytes);
        stats.peak_memory_bytes = self.get_peak_memory_bytes();
        stats.seconds = self.start_time.elapsed().as_secs_f64();
        if let Some(file) = &self.stats_file {
            file.append(stats.to_json().as_bytes())?;
        }
        let outputs = &self.files.lock().outputs;
        match directory {
            Some(directory) => directory.commit_with(outputs, &self.env)?,
            None => OutputFile::commit(outputs)?,
        }
        Ok(stats)
    }
}

fn choose_budget(settings: &Settings, system_memory: SystemMemory, process_bytes: u64) -> Result<usize> {
    let requested = settings.memory.map_or((system_memory.total_bytes / 2).max(MIN_BUDGET_BYTES), |size| size.0);
    if requested < MIN_BUDGET_BYTES {
        let cause = format!("a budget of {} is below the minimum, {}", Size(requested), Size(MIN_BUDGET_BYTES));
        return Err(Error::usage(cause).remedy("give --memory a size with its unit, such as 256MiB"));
    }
    // Stacks and the allocator's free lists take address space without being resident.
    let allowed = host::get_free_address_space().map_or(u64::MAX, |free_bytes| free_bytes / 2 + process_bytes);
    Ok(requested.min(allowed.max(MIN_BUDGET_BYTES)).try_into().unwrap_or(usize::MAX))
}

fn choose_temp_directory(settings: &Settings) -> Result<PathBuf> {
    let Some(directory) = &settings.temp_dir else { return Ok(host::find_temp_directory()) };
    if !directory.is_dir() {
        let error = Error::usage("there is no such directory");
        return Err(error.in_file(directory.display().to_string()).remedy("check --temp-dir"));
    }
    Ok(directory.clone())
}

/// Rejects an `output_path` that the directory or glob `input_path` would read in a later run.
pub(crate) fn check_output_path(input_path: &Path, output_path: &Path) -> Result<()> {
    if !includes_file(input_path, output_path) {
        return Ok(());
    }
    let output_name = format_for_message(format_location(output_path));
    Err(Error::usage(format!("the output {output_name} would become a file of this input"))
        .in_file(format_location(input_path))
        .remedy("write it outside the input's directory or glob"))
}

fn check_not_overwritten(input: &InputFile, output: &OutputFile) -> Result<()> {
    if input.id().is_none() || input.id() != output.replaced_file_id() {
        return Ok(());
    }
    Err(Error::usage(format!("this input is also an output ({})", output.name()))
        .in_file(input.name())
        .remedy("write to another file, and rename it afterwards"))
}
