//! Converts object_store's errors. Their own text has signed URLs and response bodies, so a message is built from the
//! status, the service's error code and the innermost cause.

use std::error::Error as StdError;

use http::StatusCode;
use object_store::RetryError;
use object_store::client::{HttpError, HttpErrorKind};
use spilljoin_common::{Error, ErrorKind, format_for_message};
use spilljoin_storage::Service;

const RETRY_REMEDY: &str = "run the job again; --storage-option max_retries=N sets the number of retries";

/// What the messages about one store may mention, and what they must not.
#[derive(Debug)]
pub(crate) struct ErrorContext {
    pub service: Service,
    pub secrets: Vec<String>,
}

fn list_sources<'a>(error: &'a (dyn StdError + 'static)) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

pub(crate) fn find_source<'a, T: StdError + 'static>(error: &'a (dyn StdError + 'static)) -> Option<&'a T> {
    list_sources(error).find_map(|source| source.downcast_ref())
}

/// Returns the status of the response that `error` reports.
pub(crate) fn get_status_code(error: &object_store::Error) -> Option<StatusCode> {
    find_source::<RetryError>(error)?.status()
}

/// Returns whether the connection failed after the headers of a successful response.
pub(crate) fn is_body_failure(error: &object_store::Error) -> bool {
    find_source::<HttpError>(error).is_some() && find_source::<RetryError>(error).is_none()
}

/// Returns the identifier in the `Code` element of an XML error response.
fn get_error_code(error: &RetryError) -> Option<&str> {
    let code = error.body()?.split_once("<Code>")?.1.split_once("</Code>")?.0;
    (code.len() < 64 && code.bytes().all(|byte| byte.is_ascii_alphanumeric())).then_some(code)
}

impl ErrorContext {
    /// Returns "cannot `action`", with the cause of `error` and a remedy.
    pub fn convert_error(&self, action: &str, error: &(dyn StdError + 'static)) -> Error {
        let response =
            find_source::<RetryError>(error).and_then(|error| Some((error.status()?, get_error_code(error))));
        if let Some((status, code)) = response {
            return self.create_status_error(action, status, code);
        }
        let detail = self.describe_root_cause(error);
        let (cause, remedy) = match find_source::<HttpError>(error).map(HttpError::kind) {
            Some(HttpErrorKind::Connect) => {
                (format!("no connection to the server: {detail}"), "check the endpoint, the network and any proxy")
            }
            Some(HttpErrorKind::Timeout) => (
                "the connection timed out".into(),
                "run the job again; --storage-option read_timeout=5m allows a slower server",
            ),
            Some(HttpErrorKind::InvalidRequest) => (detail, "check the URL and the endpoint"),
            Some(_) => (format!("the connection failed: {detail}"), RETRY_REMEDY),
            None if detail.contains("redirect without LOCATION") => {
                ("the bucket is in another region".into(), "set AWS_REGION to the bucket's region")
            }
            None if detail.contains("non-partial response") || detail.contains("Range request not supported") => {
                ("the server ignores the Range header".into(), "use an endpoint that serves ranges, or a local copy")
            }
            None => (detail, "check the endpoint and the storage options"),
        };
        Error::new(ErrorKind::Io, format!("cannot {action}: {cause}")).remedy(remedy)
    }

    pub fn create_status_error(&self, action: &str, status: StatusCode, code: Option<&str>) -> Error {
        let (cause, remedy) = match (status.as_u16(), code) {
            (_, Some("NoSuchBucket" | "ContainerNotFound")) => {
                ("the bucket does not exist", "check its name and the endpoint")
            }
            (_, Some("AuthorizationHeaderMalformed" | "PermanentRedirect")) => {
                ("the bucket is in another region", "set AWS_REGION to the bucket's region")
            }
            (404, None | Some("NoSuchKey" | "BlobNotFound")) => ("there is no such object", "check the path"),
            (401 | 403, _) if self.service == Service::Http => {
                ("access is denied", "check that the URL is still valid")
            }
            (401 | 403, _) | (_, Some("ExpiredToken" | "InvalidToken")) => {
                ("access is denied", "check the credentials, and their permissions for this location")
            }
            (408 | 429 | 500.., _) => ("the server failed after all retries", RETRY_REMEDY),
            _ => ("the server refused the request", "check the endpoint and the storage options"),
        };
        let code = code.map_or_default(|code| format!(", {code}"));
        Error::new(ErrorKind::Io, format!("cannot {action}: {cause} (HTTP {status}{code})")).remedy(remedy)
    }

    /// Returns the text of the innermost source of `error`, without secrets.
    pub fn describe_root_cause(&self, error: &(dyn StdError + 'static)) -> String {
        let text = list_sources(error).last().map_or_default(ToString::to_string);
        let text = self.secrets.iter().fold(text, |text, secret| text.replace(secret, "…"));
        let remove_query =
            |word| if str::contains(word, "://") { word.split('?').next().unwrap_or(word) } else { word };
        format_for_message(Vec::from_iter(text.split(' ').map(remove_query)).join(" "))
    }
}
