//! The stages of a cluster join, for the Spark driver and its tasks. Values that Python only transfers are JSON or bytes.

use std::path::PathBuf;

use parking_lot::Mutex;
use pyo3::prelude::*;
use serde::de::DeserializeOwned;
use serde_json::json;
use spilljoin::cluster::{self, TaskMetrics, open_cluster_join};
use spilljoin::{Error, Size};

use crate::errors::to_python_error;
use crate::request::JoinRequest;
use crate::worker::Worker;

/// Returns the bytes in a size such as `256MiB`.
#[pyfunction]
pub(crate) fn parse_size(text: &str) -> PyResult<u64> {
    text.parse().map(|Size(bytes)| bytes).map_err(to_python_error)
}

/// Returns the sum of several tasks' metrics.
#[pyfunction]
pub(crate) fn merge_metrics(task_metrics: Vec<String>) -> PyResult<String> {
    let mut sum = TaskMetrics::default();
    task_metrics.iter().try_for_each(|metrics| parse_json(metrics).map(|metrics| sum.merge(metrics)))?;
    Ok(json!(sum).to_string())
}

/// See [`cluster::ClusterJoin`].
#[pyclass(frozen)]
pub(crate) struct ClusterJoin(cluster::ClusterJoin);

#[pymethods]
impl ClusterJoin {
    #[new]
    fn new(py: Python<'_>, request: &JoinRequest, working_directory: PathBuf) -> PyResult<Self> {
        let (join, output, settings, monitor) = request.create_job();
        Worker::start(monitor, move || open_cluster_join(&join, &output, settings, &working_directory))?
            .wait(py)
            .map(Self)
    }

    fn list_files(&self) -> String {
        json!(self.0.list_files()).to_string()
    }

    fn find_split_point(&self, py: Python<'_>, search: &str) -> PyResult<String> {
        let search = parse_json(search)?;
        Ok(json!(py.detach(|| self.0.find_split_point(&search)).map_err(to_python_error)?).to_string())
    }

    fn list_exchange_plans(&self, py: Python<'_>, output_path: PathBuf) -> PyResult<String> {
        Ok(json!(py.detach(|| self.0.list_exchange_plans(&output_path)).map_err(to_python_error)?).to_string())
    }

    fn build_broadcast(&self, py: Python<'_>, task: &str) -> PyResult<(Option<Vec<u8>>, String)> {
        let task = parse_json(task)?;
        let (broadcast, metrics) = py.detach(|| self.0.build_broadcast(&task)).map_err(to_python_error)?;
        Ok((broadcast, json!(metrics).to_string()))
    }

    fn merge_broadcasts(
        &self,
        py: Python<'_>,
        exchange: &str,
        first: &[u8],
        second: &[u8],
    ) -> PyResult<Option<Vec<u8>>> {
        let exchange = parse_json(exchange)?;
        py.detach(|| self.0.merge_broadcasts(&exchange, &[first, second])).map_err(to_python_error)
    }

    fn map(
        &self,
        py: Python<'_>,
        task: &str,
        broadcast: &[u8],
        partition_count: usize,
    ) -> PyResult<(ShuffleWriter, String)> {
        let task = parse_json(task)?;
        let (writer, metrics) = py.detach(|| self.0.map(&task, broadcast, partition_count)).map_err(to_python_error)?;
        Ok((ShuffleWriter(Mutex::new(writer)), json!(metrics).to_string()))
    }

    fn reduce(&self, py: Python<'_>, task: &str, messages: &Bound<'_, PyAny>) -> PyResult<String> {
        let (task, mut reader) = (parse_json(task)?, self.0.create_shuffle_reader().map_err(to_python_error)?);
        for message in messages.try_iter()? {
            reader.push(message?.extract()?).map_err(to_python_error)?;
        }
        Ok(json!(py.detach(|| self.0.reduce(&task, reader)).map_err(to_python_error)?).to_string())
    }

    /// Returns the statistics as JSON, and the shuffled bytes.
    fn finish(&self, py: Python<'_>, exchange: &str, output_path: PathBuf, metrics: &str) -> PyResult<(String, u64)> {
        let (exchange, metrics): (_, TaskMetrics) = (parse_json(exchange)?, parse_json(metrics)?);
        let shuffled_bytes = metrics.shuffled_bytes;
        let stats = py.detach(|| self.0.finish(&exchange, &output_path, metrics)).map_err(to_python_error)?;
        Ok((stats.to_json(), shuffled_bytes))
    }
}

/// Yields a map task's messages, each with its partition.
#[pyclass(frozen)]
pub(crate) struct ShuffleWriter(Mutex<cluster::ShuffleWriter>);

#[pymethods]
impl ShuffleWriter {
    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__(&self) -> PyResult<Option<(usize, Vec<u8>)>> {
        self.0.lock().next_message().map_err(to_python_error)
    }
}

fn parse_json<T: DeserializeOwned>(text: &str) -> PyResult<T> {
    serde_json::from_str(text).map_err(|error| to_python_error(Error::internal(error)))
}
