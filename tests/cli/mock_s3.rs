//! A minimal S3 server on 127.0.0.1 whose buckets are subdirectories of a test directory. It checks no signature.
#![cfg(test)]

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use crate::support::TestDirectory;

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    /// The decoded path, without its first slash.
    pub path: String,
    pub query: HashMap<String, String>,
    pub headers: HashMap<String, String>,
}

/// What the server does with a request, in place of or before serving it.
pub enum Action {
    Serve,
    IgnoreRange,
    Respond(u16),
    /// Sends a page of a listing that has no key and is not the last.
    SendEmptyPage,
}

pub type Interceptor = Box<dyn FnMut(&Request) -> Action + Send>;

pub struct ServerState {
    root: PathBuf,
    pub requests: Vec<Request>,
    pub connection_count: usize,
    pub page_key_count: usize,
    /// The parts of each pending upload.
    pub uploads: HashMap<String, BTreeMap<usize, Vec<u8>>>,
    pub interceptor: Interceptor,
}

pub struct MockS3 {
    pub endpoint: String,
    state: Arc<Mutex<ServerState>>,
}

impl MockS3 {
    pub fn start(dir: &TestDirectory) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::new(Mutex::new(ServerState {
            root: dir.path(""),
            requests: Vec::new(),
            connection_count: 0,
            page_key_count: 1000,
            uploads: HashMap::new(),
            interceptor: Box::new(|_| Action::Serve),
        }));
        let shared_state = state.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = shared_state.clone();
                state.lock().unwrap().connection_count += 1;
                std::thread::spawn(move || serve_connection(stream, &state));
            }
        });
        Self { endpoint, state }
    }

    pub fn lock(&self) -> std::sync::MutexGuard<'_, ServerState> {
        self.state.lock().unwrap()
    }

    /// Returns a command line that runs spilljoin in an empty environment with `variables`. Requests for any other host
    /// go to this server too, as a proxy.
    pub fn build_command(&self, variables: &str, arguments: &str) -> String {
        let endpoint = &self.endpoint;
        format!(
            "env -i PATH=\"$PATH\" TMPDIR=\"$TMPDIR\" HOME=\"$PWD\" ALL_PROXY={endpoint} NO_PROXY=127.0.0.1 \
             AWS_ENDPOINT_URL={endpoint} {variables} prlimit --nofile=64 spilljoin {arguments}"
        )
    }

    /// Like [`Self::build_command`], with dummy keys.
    pub fn build_signed_command(&self, arguments: &str) -> String {
        self.build_command("AWS_ACCESS_KEY_ID=dummy-id AWS_SECRET_ACCESS_KEY=dummy-secret", arguments)
    }
}

fn decode_percent(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned()
}

fn read_request(reader: &mut impl BufRead) -> Option<(Request, Vec<u8>)> {
    let mut lines = reader.lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let first_line = lines.next()?;
    let [method, target, _] = Vec::from_iter(first_line.split(' '))[..] else { return None };
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let parse_pair = |pair: &str| {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        (name.to_owned(), decode_percent(&value.replace('+', " ")))
    };
    let parse_header =
        |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()));
    let request = Request {
        method: method.into(),
        path: decode_percent(path.trim_start_matches('/')),
        query: query.split('&').map(parse_pair).collect(),
        headers: lines.filter_map(parse_header).collect(),
    };
    let mut body = vec![0; request.headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut body).ok()?;
    Some((request, body))
}

struct Response {
    status: u16,
    headers: String,
    length: u64,
    body: Box<dyn Read>,
}

impl Response {
    fn with_text(status: u16, text: String) -> Self {
        Self {
            status,
            headers: "ETag: \"0\"\r\n".into(),
            length: text.len() as u64,
            body: Box::new(io::Cursor::new(text)),
        }
    }

    /// Like a real service, it echoes parts of the request that messages must not repeat.
    fn with_error(status: u16, code: &str, request: &Request) -> Self {
        Self::with_text(status, format!("<Error><Code>{code}</Code><Message>{request:?}</Message></Error>"))
    }
}

fn serve_connection(mut stream: TcpStream, state: &Mutex<ServerState>) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut reader = BufReader::new(stream.try_clone()?);
    while let Some((request, body)) = read_request(&mut reader) {
        let Response { status, headers, length, mut body } = state.lock().unwrap().respond(request.clone(), body);
        stream
            .write_all(format!("HTTP/1.1 {status} Status\r\nContent-Length: {length}\r\n{headers}\r\n").as_bytes())?;
        if request.method != "HEAD" {
            io::copy(&mut body, &mut stream)?;
        }
    }
    Ok(())
}

fn get_entity_tag(path: &Path) -> String {
    let metadata = path.metadata().unwrap();
    format!("\"{}-{}-{}\"", metadata.ino(), metadata.mtime_nsec(), metadata.len())
}

fn list_keys(directory: &Path, prefix: &str, keys: &mut Vec<String>) {
    for entry in fs::read_dir(directory.join(prefix)).into_iter().flatten().flatten() {
        let key = format!("{prefix}{}", entry.file_name().to_str().unwrap());
        if entry.file_type().unwrap().is_dir() {
            list_keys(directory, &format!("{key}/"), keys)
        } else {
            keys.push(key)
        }
    }
}

impl ServerState {
    fn respond(&mut self, mut request: Request, body: Vec<u8>) -> Response {
        self.requests.push(request.clone());
        let action = (self.interceptor)(&request);
        let path = self.root.join(&request.path);
        match action {
            Action::Respond(status) => return Response::with_error(status, "Injected", &request),
            Action::IgnoreRange => drop(request.headers.remove("range")),
            Action::Serve | Action::SendEmptyPage => {}
        }
        if !self.root.join(request.path.split('/').next().unwrap()).is_dir() {
            return Response::with_error(404, "NoSuchBucket", &request);
        }
        let write_object = |bytes: &[u8]| {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(&path, bytes).unwrap();
        };
        let text = match (&*request.method, request.query.get("uploadId")) {
            ("GET", _) if request.query.contains_key("list-type") => {
                self.list_page(&request, matches!(action, Action::SendEmptyPage))
            }
            ("GET" | "HEAD", _) => return read_object(&path, &request),
            ("POST", None) if request.query.contains_key("uploads") => {
                let id = self.requests.len().to_string();
                self.uploads.insert(id.clone(), BTreeMap::new());
                format!("<InitiateMultipartUploadResult><UploadId>{id}</UploadId></InitiateMultipartUploadResult>")
            }
            ("POST", None) => {
                let body = String::from_utf8(body).unwrap();
                let keys = body.split("<Key>").skip(1).map(|rest| rest.split_once("</Key>").unwrap().0);
                let delete = |key| {
                    let _ = fs::remove_file(path.join(key));
                    format!("<Deleted><Key>{key}</Key></Deleted>")
                };
                format!("<DeleteResult>{}</DeleteResult>", String::from_iter(keys.map(delete)))
            }
            (_, Some(id)) if !self.uploads.contains_key(id) => {
                return Response::with_error(404, "NoSuchUpload", &request);
            }
            ("PUT", Some(id)) => {
                self.uploads.get_mut(id).unwrap().insert(request.query["partNumber"].parse().unwrap(), body);
                String::new()
            }
            ("POST", Some(id)) => {
                write_object(&Vec::from_iter(self.uploads.remove(id).unwrap().into_values()).concat());
                "<CompleteMultipartUploadResult><ETag>0</ETag></CompleteMultipartUploadResult>".into()
            }
            ("DELETE", Some(id)) => self.uploads.remove(id).map(|_| String::new()).unwrap(),
            ("PUT", None) => {
                write_object(&body);
                String::new()
            }
            _ => return Response::with_error(501, "NotImplemented", &request),
        };
        Response::with_text(200, text)
    }

    fn list_page(&self, request: &Request, is_empty: bool) -> String {
        let get_parameter = |name: &str| request.query.get(name).cloned().unwrap_or_default();
        let (bucket, mut keys) = (self.root.join(&request.path), Vec::new());
        list_keys(&bucket, &get_parameter("prefix"), &mut keys);
        let token = get_parameter("continuation-token");
        let start = get_parameter("start-after").max(token.trim_start_matches('>').into());
        keys.retain(|key| *key > start);
        keys.sort_unstable();
        let max_count = get_parameter("max-keys").parse().unwrap_or(usize::MAX).min(self.page_key_count);
        let page = &keys[..if is_empty { 0 } else { keys.len().min(max_count) }];
        let mut text = String::from("<ListBucketResult>");
        for key in page {
            let (size, tag) = (bucket.join(key).metadata().unwrap().len(), get_entity_tag(&bucket.join(key)));
            let time = "<LastModified>2020-01-01T00:00:00Z</LastModified>";
            write!(text, "<Contents><Key>{key}</Key><Size>{size}</Size><ETag>{tag}</ETag>{time}</Contents>").unwrap();
        }
        if page.len() < keys.len() {
            let next_token = page.last().cloned().unwrap_or(format!(">{token}"));
            write!(text, "<NextContinuationToken>{next_token}</NextContinuationToken>").unwrap();
        }
        text + "</ListBucketResult>"
    }
}

fn read_object(path: &Path, request: &Request) -> Response {
    let Some(mut file) = File::open(path).ok().filter(|_| path.is_file()) else {
        return Response::with_error(404, "NoSuchKey", request);
    };
    let size = file.metadata().unwrap().len();
    let mut headers = format!("ETag: {}\r\nLast-Modified: Wed, 01 Jan 2020 00:00:00 GMT\r\n", get_entity_tag(path));
    let Some(range) = request.headers.get("range") else {
        return Response { status: 200, headers, length: size, body: Box::new(file) };
    };
    let (start, last) = range.trim_start_matches("bytes=").split_once('-').unwrap();
    let (start, end): (u64, u64) = (start.parse().unwrap(), size.min(last.parse::<u64>().unwrap() + 1));
    if start >= size {
        return Response::with_error(416, "InvalidRange", request);
    }
    write!(headers, "Content-Range: bytes {start}-{}/{size}\r\n", end - 1).unwrap();
    file.seek(io::SeekFrom::Start(start)).unwrap();
    Response { status: 206, headers, length: end - start, body: Box::new(file.take(end - start)) }
}
