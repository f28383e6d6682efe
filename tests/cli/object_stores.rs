//! Inputs and outputs on S3 and HTTP, against a server in this process. The Python tests use real servers.
#![cfg(test)]

use serde_json::Value;

use crate::mock_s3::{Action, Interceptor, MockS3, Request};
use crate::support::{
    LOANS, READERS, STRATEGIES, TestDirectory, assert_contains, gzip, parse_sorted_rows, permute_index,
};

const JOIN: &str = "s3://lake/loans.csv s3://lake/readers.csv --on reader";

fn start_lake() -> (TestDirectory, MockS3) {
    let dir = TestDirectory::with_files(&[("lake/loans.csv", LOANS), ("lake/readers.csv", READERS)]);
    let server = MockS3::start(&dir);
    (dir, server)
}

/// Asserts that `arguments` give the same rows from the server as from the local files, and returns the statistics.
#[track_caller]
fn assert_same_as_local(dir: &TestDirectory, server: &MockS3, arguments: &str) -> Value {
    let expected = dir.run_spilljoin(&arguments.replace("s3://", ""));
    let actual = dir.run_ok(&server.build_signed_command(&format!("{arguments} --stats stats.json"))).stdout;
    assert!(expected.lines().count() > 1 && parse_sorted_rows(&actual) == parse_sorted_rows(&expected), "{arguments}");
    dir.read_stats()
}

/// Writes `lake/facts.csv`, with a long text column that does not compress, and `lake/names.csv`.
fn write_facts(dir: &TestDirectory, row_count: usize) {
    dir.generate_csv("lake/facts.csv", "id,k,note", row_count, |index| {
        let hash = xxhash_rust::xxh3::xxh3_128(&index.to_le_bytes());
        format!(
            "{index:07},{},{hash:032x}{:032x}{:032x}",
            permute_index(index, row_count) % 1000,
            hash.swap_bytes(),
            !hash
        )
    });
    dir.generate_csv("lake/names.csv", "k,name", 900, |index| format!("{index},name {index}"));
}

fn convert_table(dir: &TestDirectory, source: &str, target: &str, flags: &str) {
    dir.run_spilljoin(&format!("sort lake/{source} --on id -o lake/{target} {flags}"));
}

#[test]
fn every_format_and_strategy_gives_the_local_rows() {
    let (dir, server) = start_lake();
    write_facts(&dir, 20_000);
    for name in ["facts.csv.gz", "facts.jsonl.zst", "facts.jsonl", "facts.parquet"] {
        convert_table(&dir, "facts.csv", name, "");
        assert_same_as_local(
            &dir,
            &server,
            &format!("s3://lake/{name} s3://lake/names.csv --on k --how full -m 48MiB"),
        );
    }
    for strategy in STRATEGIES {
        assert_same_as_local(
            &dir,
            &server,
            &format!("s3://lake/facts.csv s3://lake/names.csv --on k --strategy {strategy}"),
        );
    }
    assert_same_as_local(&dir, &server, "s3://lake/facts.parquet s3://lake/facts.csv --on id --strategy merge");
}

#[test]
fn prefixes_and_globs_are_listed_through_short_and_empty_pages() {
    let (dir, server) = start_lake();
    for index in 0..12 {
        dir.write(&format!("lake/t/day={}/part {index}.csv.gz", index % 4), gzip(&format!("reader,n\nada,{index}\n")));
        dir.write(&format!("lake/t/_temporary/{index}.csv"), "reader,n\nada,uncommitted\n");
    }
    ["lake/t/_SUCCESS", "lake/t/day=9/empty.csv"].into_iter().for_each(|name| dir.write(name, ""));
    dir.write("lake/t2/other.csv", "reader,n\nada,other\n");
    let mut request_count = 0;
    server.lock().page_key_count = 2;
    server.lock().interceptor = Box::new(move |_| {
        request_count += 1;
        if request_count % 3 == 0 { Action::SendEmptyPage } else { Action::Serve }
    });
    for table in
        ["s3://lake/t", "s3://lake/t/", "'s3://lake/t/day=[12]/*.gz'", "'s3://lake/t/**/part?1*'", "'s3://lake/t/*'"]
    {
        assert_same_as_local(&dir, &server, &format!("{table} s3://lake/readers.csv --on reader"));
    }
    server.lock().page_key_count = 1000;
    let stats =
        assert_same_as_local(&dir, &server, "'s3://lake/t/day=*' lake/readers.csv --on reader --where 'day = 3'");
    assert_eq!(stats["inputs"][0]["files_read"], 3);
    dir.write("lake/t/day=1/.hoodie/hoodie.properties", "x");
    dir.assert_fails(&server.build_signed_command("s3://lake/t lake/readers.csv --on reader"), 1, &["Apache Hudi"]);
}

#[test]
fn parquet_fetches_only_the_required_columns_and_row_groups() {
    let (dir, server) = start_lake();
    write_facts(&dir, 300_000);
    convert_table(&dir, "facts.csv", "facts.parquet", "-m 64MiB");
    let size = dir.path("lake/facts.parquet").metadata().unwrap().len();
    for (flags, max_bytes) in [("--select id,name", size / 4), ("--where \"id LIKE '00000%'\"", size / 2)] {
        let stats =
            assert_same_as_local(&dir, &server, &format!("s3://lake/facts.parquet lake/names.csv --on k {flags}"));
        let [bytes, request_count] = ["downloaded_bytes", "remote_requests"].map(|name| stats[name].as_u64().unwrap());
        assert!(
            bytes < max_bytes && request_count < 50,
            "{flags}: {bytes} of {size} bytes in {request_count} requests"
        );
    }
}

#[test]
#[cfg(target_os = "linux")]
fn remote_join_larger_than_the_budget_stays_within_it() {
    const BUDGET_BYTES: u64 = 48 << 20;
    const ROW_COUNT: usize = 500_000;
    let (dir, server) = start_lake();
    write_facts(&dir, ROW_COUNT);
    convert_table(&dir, "facts.csv", "facts.parquet", "");
    let input_bytes: u64 =
        ["csv", "parquet"].iter().map(|name| dir.path(&format!("lake/facts.{name}")).metadata().unwrap().len()).sum();
    let join = format!(
        "s3://lake/facts.csv s3://lake/facts.parquet --on id -m {BUDGET_BYTES} --stats stats.json -o s3://lake/out.csv"
    );
    dir.run_ok(&server.build_signed_command(&join));
    let stats = dir.read_stats();
    assert!(stats["peak_memory_bytes"].as_u64().unwrap() <= BUDGET_BYTES, "{stats}");
    assert!(stats["downloaded_bytes"].as_u64().unwrap() < input_bytes / 10 * 12, "{input_bytes} bytes: {stats}");
    assert_eq!(dir.read("lake/out.csv").lines().count(), ROW_COUNT + 1);
}

#[test]
fn outputs_and_key_files_are_uploaded_whole_or_not_at_all() {
    let (dir, server) = start_lake();
    let run = |arguments: &str| dir.run_ok(&server.build_signed_command(arguments)).stdout;
    run(&format!("{JOIN} -o s3://lake/out.csv --unmatched-left s3://lake/rest.csv"));
    let expected = dir.run_spilljoin(&JOIN.replace("s3://", ""));
    assert_eq!((dir.read("lake/out.csv"), dir.read("lake/rest.csv").lines().count()), (expected.clone(), 3));
    run("keys s3://lake/readers.csv --on reader -o s3://lake/readers.keys");
    assert_eq!(run("filter s3://lake/loans.csv --on reader --keys s3://lake/readers.keys").lines().count(), 4);

    for (arguments, status, cause) in [
        (format!("{JOIN} --where 'loan > 1' -o s3://lake/out.csv"), 1, "L1"),
        (format!("{JOIN} -o s3://lake/loans.csv"), 2, "this input is also an output"),
        (format!("{JOIN} -o s3://missing/out.csv"), 1, "the bucket does not exist"),
        (
            "'s3://lake/lo*.csv' s3://lake/readers.csv --on reader -o s3://lake/long.csv".into(),
            2,
            "would become a file",
        ),
    ] {
        dir.assert_fails(&server.build_signed_command(&arguments), status, &[cause]);
    }
    assert_eq!((dir.read("lake/out.csv"), dir.read("lake/loans.csv")), (expected, LOANS.into()));
    assert!(server.lock().uploads.is_empty());
}

#[test]
fn missing_credentials_open_no_socket() {
    let (dir, server) = start_lake();
    let endpoint = &server.endpoint;
    let host = endpoint.trim_start_matches("http://");
    // Each metadata service is redirected to the server, which would see any attempt.
    let variables = format!(
        "AWS_METADATA_ENDPOINT={endpoint} GCE_METADATA_HOST={host} GCE_METADATA_IP={host} AZURE_MSI_ENDPOINT={endpoint} \
         AZURE_STORAGE_ACCOUNT_NAME=account AWS_ACCESS_KEY_ID="
    );
    for url in ["s3://lake/loans.csv", "gs://lake/loans.csv", "az://lake/loans.csv"] {
        for arguments in
            [format!("{url} lake/readers.csv --on reader"), format!("sort lake/loans.csv --on loan -o {url}")]
        {
            let parts = [url, "no credentials", "--credentials anonymous"];
            dir.assert_fails(&server.build_command(&variables, &arguments), 2, &parts);
        }
    }
    assert_eq!(server.lock().connection_count, 0);
    dir.run_ok(&server.build_command("", &format!("{JOIN} --credentials anonymous")));
    assert!(server.lock().requests.iter().all(|request| !request.headers.contains_key("authorization")));
    server.lock().requests.clear();
    dir.run(&server.build_command(&variables, &format!("{JOIN} --credentials instance")));
    assert_eq!(server.lock().requests[0].path, "latest/api/token");
}

#[test]
fn options_override_variables_which_override_profiles() {
    let (dir, server) = start_lake();
    dir.write(".aws/credentials", "[default]\naws_access_key_id = first\naws_secret_access_key = dummy\naws_session_token = stale\n[work]\naws_access_key_id = second\naws_secret_access_key = dummy\n");
    dir.write(
        ".aws/config",
        "[profile work]\nregion = eu-north-1\ns3 =\n  max_queue_size = 1\n[profile portal]\nsso_session = portal\n",
    );
    let variables = "AWS_ACCESS_KEY_ID=third AWS_SECRET_ACCESS_KEY=dummy";
    let own_keys = "--left-storage-option access_key_id=fourth --left-storage-option secret_access_key=dummy";
    for (variables, flags, expected_parts) in [
        ("", "", ["=first/", "/us-east-1/"]),
        ("AWS_PROFILE=work", "", ["=second/", "/eu-north-1/"]),
        ("AWS_PROFILE=work AWS_REGION=us-west-1", "", ["=second/", "/us-west-1/"]),
        (variables, "--storage-option region=local", ["=third/", "/local/"]),
        (variables, "--storage-option profile=work", ["=second/", "/eu-north-1/"]),
        (variables, own_keys, ["=fourth/", "/us-east-1/"]),
    ] {
        server.lock().requests.clear();
        dir.run_ok(&server.build_command(variables, &format!("{JOIN} {flags}")));
        let headers = server.lock().requests[0].headers.clone();
        assert_contains(&headers["authorization"], &expected_parts);
        assert_eq!(headers.contains_key("x-amz-security-token"), expected_parts[0] == "=first/");
    }
    dir.assert_fails(&server.build_command("AWS_PROFILE=portal", JOIN), 2, &["sso_session", "export-credentials"]);
    dir.assert_fails(&server.build_command("AWS_PROFILE=other", JOIN), 2, &["no AWS profile 'other'"]);
    dir.assert_fails(&server.build_command("", &format!("{JOIN} --storage-option regoin=x")), 2, &["'regoin'"]);
}

#[test]
fn errors_name_the_location_and_the_cause_but_no_secret() {
    let (dir, server) = start_lake();
    let url = format!("{}/lake/loans.csv", server.endpoint);
    let signed_url = format!("'{}?signature=SECRET'", url.replace("//", "//user:SECRET@"));
    let respond = |status| move |_: &Request| Action::Respond(status);
    let cases: [(&str, Interceptor, &[&str]); _] = [
        ("s3://lake/none.csv", Box::new(|_| Action::Serve), &["s3://lake/none.csv", "no such object"]),
        ("s3://lake/none/", Box::new(|_| Action::Serve), &["s3://lake/none/", "no object with this prefix"]),
        ("'s3://lake/*.tsv'", Box::new(|_| Action::Serve), &["no file matches"]),
        ("s3://missing/a.csv", Box::new(|_| Action::Serve), &["s3://missing/a.csv", "the bucket does not exist"]),
        ("s3://lake/loans.csv", Box::new(respond(403)), &["s3://lake/loans.csv", "access is denied"]),
        ("s3://lake/loans.csv", Box::new(respond(503)), &["s3://lake/loans.csv", "503"]),
        (
            "s3://lake/loans.csv",
            Box::new(|_| Action::IgnoreRange),
            &["s3://lake/loans.csv", "ignores the Range header"],
        ),
        (&signed_url, Box::new(respond(403)), &[&url, "access is denied"]),
        (&signed_url, Box::new(respond(500)), &[&url, "500"]),
    ];
    for (table, interceptor, parts) in cases {
        server.lock().interceptor = interceptor;
        let flags = "--storage-option max_retries=1 --storage-option session_token=SECRET -o out.csv";
        let variables = "AWS_ACCESS_KEY_ID=SECRET AWS_SECRET_ACCESS_KEY=SECRET AWS_SESSION_TOKEN=SECRET";
        let command = server.build_command(variables, &format!("{table} lake/readers.csv --on reader {flags}"));
        let message = dir.assert_fails(&command, 1, parts);
        assert!(!message.contains("SECRET"), "{message}");
    }
    server.lock().interceptor = Box::new(|_| Action::Serve);
    for flags in ["--explain", "--stats - -o out.csv", "--filename-column file --select left.file"] {
        let output =
            dir.run_ok(&server.build_command("", &format!("{signed_url} lake/readers.csv --on reader {flags}"))).stdout;
        assert!(output.contains(&url) && !output.contains("SECRET"), "{output}");
    }
    let request = server.lock().requests.pop().unwrap();
    assert_eq!([&request.query["signature"], &request.headers["authorization"]], ["SECRET", "Basic dXNlcjpTRUNSRVQ="]);
}

#[test]
fn http_server_without_ranges_is_read_as_a_stream() {
    let (dir, server) = start_lake();
    dir.run_spilljoin("sort lake/readers.csv --on reader -o lake/readers.parquet");
    server.lock().interceptor = Box::new(|_| Action::IgnoreRange);
    let arguments = format!("{0}/lake/loans.csv {0}/lake/readers.parquet --on reader", server.endpoint);
    assert_eq!(dir.run_ok(&server.build_command("", &arguments)).stdout, dir.run_spilljoin(&JOIN.replace("s3://", "")));
}

#[test]
fn object_that_is_replaced_during_the_read_is_an_error() {
    let (dir, server) = start_lake();
    for row_count in [5000, 100] {
        write_facts(&dir, 5000);
        dir.generate_csv("lake/next.csv", "id,k,note", row_count, |index| format!("{index:07},1,{:096}", 0));
        let (source, target, mut request_count) = (dir.path("lake/next.csv"), dir.path("lake/facts.csv"), 0);
        server.lock().interceptor = Box::new(move |_| {
            request_count += 1;
            if request_count == 2 {
                std::fs::rename(&source, &target).unwrap();
            }
            Action::Serve
        });
        let command = server.build_signed_command("s3://lake/facts.csv lake/names.csv --on k -o out.csv");
        dir.assert_fails(&command, 1, &["s3://lake/facts.csv", "changed while it was being read"]);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn local_job_starts_no_network_thread() {
    let dir = TestDirectory::with_loans();
    // The job has opened its left input when the writer of the FIFO proceeds.
    let script = "mkfifo pipe; spilljoin loans.csv pipe --on reader -o out.csv & \
                  { cat /proc/$!/task/*/comm >&2; cat readers.csv; } > pipe; wait $!";
    let thread_names = dir.run_ok(script).stderr;
    assert!(thread_names.contains("spilljoin") && !thread_names.contains("network"), "{thread_names}");
}

#[test]
fn wide_row_groups_take_far_fewer_requests_than_they_have_columns() {
    const COLUMN_COUNT: usize = 60;
    let (dir, server) = start_lake();
    let header = String::from_iter((1..COLUMN_COUNT).map(|column| format!(",c{column}")));
    dir.generate_csv("lake/wide.csv", &format!("id{header}"), 8000, |row| {
        let hash = |column: usize| xxhash_rust::xxh3::xxh3_128(&(row * COLUMN_COUNT + column).to_le_bytes());
        format!("{row}{}", String::from_iter((1..COLUMN_COUNT).map(|column| format!(",{:032x}", hash(column)))))
    });
    convert_table(&dir, "wide.csv", "wide.parquet", "");
    dir.generate_csv("ids.csv", "id", 400, |row| (20 * row).to_string());
    assert_same_as_local(&dir, &server, "s3://lake/wide.parquet ids.csv --on id --threads 2 -m 96MiB");
    // Planning reads a page header of each column.
    let is_data_request = |request: &&Request| {
        let (start, end) = request.headers["range"].trim_start_matches("bytes=").split_once('-').unwrap();
        end.parse::<u64>().unwrap() - start.parse::<u64>().unwrap() > 8192
    };
    let request_count = server.lock().requests.iter().filter(is_data_request).count();
    assert!(request_count < COLUMN_COUNT, "{request_count} requests");
}

#[test]
fn output_directory_is_listed_afresh_and_never_assumed_empty() {
    let (dir, server) = start_lake();
    let command = server.build_signed_command(&format!("{JOIN} -o s3://lake/out/"));
    let path = dir.path("lake/out/part-00000.csv");
    server.lock().interceptor = Box::new(move |request| {
        if request.query.contains_key("partNumber") {
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(&path, "other\n").unwrap();
        }
        Action::Serve
    });
    dir.assert_fails(&command, 2, &["not empty", "--overwrite"]);
    server.lock().interceptor =
        Box::new(|request| if request.query.contains_key("list-type") { Action::Respond(403) } else { Action::Serve });
    dir.assert_fails(&format!("{command} --overwrite"), 1, &["s3://lake/out/", "access is denied"]);
    assert_eq!((dir.path("lake/out").read_dir().unwrap().count(), server.lock().uploads.len()), (1, 0));
}

#[test]
fn credentials_in_any_url_stay_out_of_messages() {
    let (dir, server) = start_lake();
    let http_url = format!("{}/lake/out.csv?signature=SECRET", server.endpoint);
    for url in
        ["s3://id:dummy/SECRET@lake/a.csv", "s3://id:SECRET@lake/out/", "az://lake/a.csv?sv=1&sig=SECRET", &http_url]
    {
        for arguments in [format!("{JOIN} -o '{url}'"), format!("{JOIN} --stats '{url}'"), format!("a b '{url}'")] {
            let message = dir.assert_fails(&server.build_signed_command(&arguments), 2, &["lake/"]);
            assert!(!message.contains("SECRET"), "{message}");
        }
    }
    assert!(server.lock().requests.iter().all(|request| !request.path.contains("SECRET")));
}
