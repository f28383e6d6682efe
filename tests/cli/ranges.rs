//! Range joins from the command line: plans, errors, and inputs that would defeat a simpler algorithm.
#![cfg(test)]

use crate::support::{TestDirectory, permute_index};

const POINT_IN_INTERVAL: &str = "--condition 'number(x) BETWEEN lo AND hi'";

#[test]
fn explain_names_the_shape_and_the_algorithm() {
    let dir = TestDirectory::with_pair("k,x\n1,5\n1,6\n1,7\n", "k,lo,hi\n1,0,9\n1,2,3\n1,4,5\n");
    for (flags, algorithm) in [
        ("--on k", "interval index in memory"),
        ("--how left --strategy reduce-side", "sweep over sorted runs"),
        ("--left-on x --right-on lo", "the bounds of each pair"),
    ] {
        let plan = dir.run_spilljoin(&format!("a.csv b.csv {POINT_IN_INTERVAL} {flags} --explain"));
        assert!(plan.contains(&format!("range algorithm: {algorithm}")), "{plan}");
        assert!(plan.contains("range (point in interval) number(x) >= number(lo) AND"), "{plan}");
    }
}

#[test]
fn invalid_bound_is_located_under_every_plan() {
    let valid = ["k,x\n1,5\n1,6\n1,7\n", "k,lo,hi\n1,0,9\n1,2,3\n1,4,5\n"];
    for (rows, location) in
        [(["2,five\n", ""], ["a.csv, line 5", "column x"]), (["", "3,0,many\n"], ["b.csv, line 5", "column hi"])]
    {
        let dir = TestDirectory::with_pair(&[valid[0], rows[0]].concat(), &[valid[1], rows[1]].concat());
        dir.write("c.csv", "k\n1\n");
        for strategy in ["auto", "replicated", "key-set", "bloom", "reduce-side", "merge"] {
            for flags in ["--on k", "--on k --how semi", "--on k --how full", "--on k then c.csv --on k"] {
                if strategy != "merge" || !flags.contains("then") {
                    let line =
                        format!("spilljoin a.csv b.csv --strategy {strategy} -o out.csv {POINT_IN_INTERVAL} {flags}");
                    dir.assert_fails(&line, 1, &location);
                }
            }
        }
    }
    let dir = TestDirectory::with_pair("ip\n10.0.0.256\n", "lo,hi\n::,::1\n");
    let line = "spilljoin a.csv b.csv --condition 'inet(ip) BETWEEN lo AND hi'";
    dir.assert_fails(line, 1, &["a.csv, line 2", "column ip holds '10.0.0.256', which is not an IPv4 or IPv6 address"]);
}

#[test]
fn addresses_compare_by_value_and_print_in_canonical_form() {
    let dir = TestDirectory::with_pair("ip\n9.9.9.9\n::FFFF:10.0.0.1\n2001:DB8:0:0::1\n", "n\n1\n");
    let select =
        "--select \"inet(ip) AS ip, inet(ip) > '10.0.0.0' AS above, inet(ip) IN ('10.0.0.1', '::1') AS listed\"";
    let output = dir.run_spilljoin(&format!("a.csv b.csv --how cross {select}"));
    assert_eq!(output, "ip,above,listed\n9.9.9.9,false,false\n10.0.0.1,true,true\n2001:db8::1,true,false\n");
}

#[test]
fn address_that_is_chosen_by_coalesce_still_compares_by_value() {
    let dir = TestDirectory::with_pair("ip,n\n9.9.9.9,1\n,2\n", "lo,hi\n9.0.0.0,10.0.0.0\n");
    let condition = "--condition \"coalesce(inet(ip), '10.0.0.0') BETWEEN lo AND hi\"";
    assert_eq!(dir.run_spilljoin(&format!("a.csv b.csv {condition} --select n")), "n\n1\n2\n");
}

#[test]
fn each_comparison_infers_its_own_time_zone() {
    let table = "zoned,local\n2020-01-01 10:00Z,2020-01-01 10:00\n";
    let condition = "--condition 'timestamp(left.zoned) <= right.zoned AND timestamp(left.local) >= right.local'";
    let output = TestDirectory::with_pair(table, table).run_spilljoin(&format!("a.csv b.csv {condition} --how semi"));
    assert_eq!(output, table);
}

#[test]
fn equal_infinity_is_the_nearest_value() {
    let dir = TestDirectory::with_pair("x\n-inf\n", "y\n7\n-inf\n");
    assert_eq!(dir.run_spilljoin("a.csv b.csv --asof 'CAST(x AS DOUBLE) >= y' --asof-nearest"), "x,y\n-inf,-inf\n");
}

#[test]
fn keyless_join_needs_a_predicate_on_both_tables() {
    let dir = TestDirectory::with_pair("x\n1\n", "y\n2\n");
    for flags in ["--where 'x > 0'", "--how left --condition 'y > 0'", "--how left --where 'number(x) < y'"] {
        dir.assert_fails(&format!("spilljoin a.csv b.csv {flags}"), 2, &["no key", "--how cross"]);
    }
    assert_eq!(dir.run_spilljoin("a.csv b.csv --how left --condition 'x = y'"), "x,y\n1,\n");
}

#[test]
fn layout_of_a_keyless_table_is_detected_from_the_condition() {
    for right in ["lo;hi\n0;9\n", "LO\tHI\n0\t9\n", "Grades\n\nlo,hi\n0,9\n"] {
        let dir = TestDirectory::with_pair("n|x\na|5\n", right);
        let join = format!("a.csv b.csv {POINT_IN_INTERVAL} --select 'n, hi AS top' --output-delimiter , --quiet");
        assert_eq!(dir.run_spilljoin(&join), "n,top\na,9\n");
    }
}

#[test]
fn predicate_on_very_many_pairs_is_reported_before_the_join() {
    let dir = TestDirectory::new();
    dir.generate_csv("a.csv", "x", 50_000, |index| index.to_string());
    let join = "spilljoin a.csv a.csv --strict -o out.csv --condition";
    dir.assert_fails(&format!("{join} 'left.x * right.x = 7'"), 1, &["pair by pair", "about 2,", "BETWEEN"]);
    dir.run_ok(&format!("{join} 'left.x + 1 = right.x'"));
}

/// Each of these joins has at least 10^10 pairs of rows, so it would time out if it tested them.
#[test]
fn time_depends_on_the_input_and_the_output_only() {
    let (dir, row_count) = (TestDirectory::new(), 150_000);
    dir.generate_csv("points.csv", "k,x", row_count, |index| format!("1,{}", 10 * permute_index(index, row_count)));
    dir.generate_csv("covering.csv", "lo,hi", row_count, |index| {
        if index == 0 { "0,99999999".into() } else { format!("{},{}", 10 * index + 1, 10 * index + 2) }
    });
    dir.generate_csv("nested.csv", "k,lo,hi", row_count, |index| format!("1,-{index},{index}e-9"));
    dir.generate_csv("wide.csv", "k,lo,hi", row_count, |index| format!("1,-{index},{}", 9_999_999 + index));
    for (arguments, expected) in [
        (format!("covering.csv {POINT_IN_INTERVAL}"), row_count),
        (format!("nested.csv --on k {POINT_IN_INTERVAL}"), row_count),
        (format!("wide.csv --how semi {POINT_IN_INTERVAL}"), row_count),
        ("wide.csv --on k --how semi --condition 'number(x) <> hi'".into(), row_count),
        ("points.csv --how anti --condition 'CAST(left.k AS DOUBLE) > right.k'".into(), row_count),
        (
            "wide.csv --how left --condition \"left.k = 'none' AND length(x) BETWEEN length(lo) - 9 AND length(hi)\""
                .into(),
            row_count,
        ),
        ("points.csv --on k --condition 'left.x = right.x'".into(), row_count),
        ("nested.csv --asof 'number(x) <= lo' --asof-nearest".into(), row_count),
    ] {
        for memory in ["32MiB", "1GiB"] {
            dir.run_spilljoin(&format!("points.csv {arguments} --memory {memory} --stats stats.json -o /dev/null"));
            assert_eq!(dir.read_stats()["rows_out"], expected, "{arguments}");
        }
    }
}

#[test]
fn semi_join_that_builds_the_left_side_skips_its_matched_rows() {
    let dir = TestDirectory::new();
    dir.generate_csv("a.csv", "k,t", 100_000, |index| {
        format!("1,{}", if index == 70 { String::new() } else { index.to_string() })
    });
    dir.generate_csv("b.csv", "k,u,padding", 2_000_000, |index| format!("1,{index},xx"));
    let join = "a.csv b.csv --on k --how anti --condition 't <> u' --memory 1GiB";
    assert!(dir.run_spilljoin(&format!("{join} --explain")).contains("left: a.csv, read first"));
    assert_eq!(dir.run_spilljoin(join), "k,t\n1,\n");
}
