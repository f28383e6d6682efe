//! Lists a prefix as a tree of directories, from the flat and paged listing of its keys.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::path::Path;
use std::sync::Arc;

use object_store::ObjectMeta;
use object_store::list::{PaginatedListOptions, PaginatedListResult};
use spilljoin_common::{Error, ErrorKind, Result};
use spilljoin_storage::{DirectoryEntry, EntryFilter, Location, Service};

use crate::errors::is_body_failure;
use crate::store::{Store, parse_key};

/// object_store retries a request for a page, but not a response whose body is cut.
const MAX_BODY_RETRY_COUNT: usize = 2;

/// Bounds the memory of one response. Azure's default is five times as many.
const PAGE_KEY_COUNT: usize = 1000;

/// Returns the text that the keys below the directory at `location` start with.
pub(crate) fn get_prefix(location: Location<'_>) -> Result<String> {
    let key = parse_key(location)?;
    Ok(if key.as_ref().is_empty() { String::new() } else { format!("{key}/") })
}

pub(crate) fn request_page(
    store: &Store,
    prefix: &str,
    options: PaginatedListOptions,
) -> Result<object_store::Result<PaginatedListResult>> {
    let bucket = store.get_bucket()?;
    store.network.wait_for(async {
        let _connection = store.network.acquire_connection().await;
        let send_request = || bucket.list_paginated(Some(prefix).filter(|prefix| !prefix.is_empty()), options.clone());
        let mut result = send_request().await;
        for _ in 0..MAX_BODY_RETRY_COUNT {
            if result.as_ref().is_err_and(is_body_failure) {
                result = send_request().await;
            }
        }
        Ok(result)
    })
}

pub(crate) struct Listing<'a> {
    store: Arc<Store>,
    directory: &'a Path,
    prefix: String,
    filter: EntryFilter<'a>,
    /// The request for the next page; `None` after the last.
    next_request: Option<PaginatedListOptions>,
    entries: VecDeque<DirectoryEntry>,
    /// The directory of the last key that was accepted, relative to `prefix`, with its final slash.
    last_directory: String,
    /// An empty object, which is the marker of a directory if the next key is below it.
    empty_object: Option<ObjectMeta>,
}

impl<'a> Listing<'a> {
    pub fn new(store: Arc<Store>, directory: &'a Path, prefix: String, filter: EntryFilter<'a>) -> Self {
        Self {
            store,
            directory,
            prefix,
            filter,
            next_request: Some(PaginatedListOptions { max_keys: Some(PAGE_KEY_COUNT), ..Default::default() }),
            entries: VecDeque::new(),
            last_directory: String::new(),
            empty_object: None,
        }
    }

    fn read_page(&mut self, request: PaginatedListOptions) -> Result<()> {
        let page = request_page(&self.store, &self.prefix, request.clone())?;
        let PaginatedListResult { result, page_token } =
            page.map_err(|error| self.store.errors.convert_error("list it", &error))?;
        let mut skipped_directory = None;
        for object in result.objects {
            let is_below = |marker: &ObjectMeta| object.location.prefix_matches(&marker.location);
            if let Some(empty_object) = self.empty_object.take().filter(|marker| !is_below(marker)) {
                self.add_object(&empty_object);
            }
            skipped_directory = if object.size == 0 { None } else { self.add_object(&object) };
            self.empty_object = Some(object).filter(|object| object.size == 0);
        }
        let Some(page_token) = page_token.filter(|token| !token.is_empty()) else {
            self.empty_object.take().and_then(|object| self.add_object(&object));
            return Ok(());
        };
        if request.page_token.as_ref() == Some(&page_token) {
            return Err(Error::new(ErrorKind::Io, "cannot list it: the server repeats one page of the listing"));
        }
        // The last character sorts after every key in the directory. Not every Azure server can start from a key.
        let offset = skipped_directory.filter(|_| self.store.errors.service != Service::Azure);
        self.next_request = Some(match offset.map(|directory| format!("{directory}{}", char::MAX)) {
            offset @ Some(_) if offset > request.offset => PaginatedListOptions { offset, page_token: None, ..request },
            _ => PaginatedListOptions { page_token: Some(page_token), ..request },
        });
        Ok(())
    }

    /// Adds `object`, and the directories above it that are new. If the filter rejects one of those, returns its prefix.
    fn add_object(&mut self, object: &ObjectMeta) -> Option<String> {
        let key: &str = object.location.as_ref();
        let relative_key = key.strip_prefix(&self.prefix)?;
        let mut end = 0;
        for (part, depth) in relative_key.split_inclusive('/').zip(1..) {
            end += part.len();
            let (path, is_directory) = (&relative_key[..end], part.ends_with('/'));
            if !(self.filter)(depth, OsStr::new(part.trim_end_matches('/'))) {
                return is_directory.then(|| format!("{}{path}", self.prefix));
            }
            if is_directory && self.last_directory.starts_with(path) {
                continue;
            }
            if is_directory {
                path.clone_into(&mut self.last_directory);
            }
            self.entries.push_back(DirectoryEntry {
                path: self.directory.join(path.trim_end_matches('/')),
                is_directory,
                version: (!is_directory).then(|| self.store.get_version(key, object)),
            });
        }
        None
    }
}

impl Iterator for Listing<'_> {
    type Item = Result<DirectoryEntry>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.entries.is_empty() {
            let request = self.next_request.take()?;
            if let Err(error) = self.read_page(request) {
                return Some(Err(error.in_file(self.directory.display().to_string())));
            }
        }
        self.entries.pop_front().map(Ok)
    }
}
