//! The semantics of each join option, under every strategy.
#![cfg(test)]

use crate::support::TestDirectory;

const JOIN: &str = "loans.csv readers.csv --on reader";
const PAIRS: &str = "loan,reader,days,branch\nL1,ada,14,north\nL2,cyd,7,south\nL3,ada,120,north\n";
const LEFT_ONLY: &str = "L4,eve,9,\nL5,,30,\n";
const RIGHT_ONLY: &str = ",ben,,south\n";

#[test]
fn each_type_of_join_keeps_its_rows() {
    let dir = TestDirectory::with_loans();
    dir.assert_joins(JOIN, PAIRS);
    dir.assert_joins(&format!("{JOIN} --how left"), &[PAIRS, LEFT_ONLY].concat());
    dir.assert_joins(&format!("{JOIN} --how right"), &[PAIRS, RIGHT_ONLY].concat());
    dir.assert_joins(&format!("{JOIN} --how full"), &[PAIRS, LEFT_ONLY, RIGHT_ONLY].concat());
    dir.assert_joins(&format!("{JOIN} --how semi --select loan"), "loan\nL1\nL2\nL3\n");
    dir.assert_joins(&format!("{JOIN} --how anti"), "loan,reader,days\nL4,eve,9\nL5,,30\n");
    TestDirectory::with_pair("x\n1\n2\n", "y\np\nq\n")
        .assert_joins("a.csv b.csv --how cross", "x,y\n1,p\n1,q\n2,p\n2,q\n");
}

#[test]
fn small_join_preserves_left_order_and_bytes() {
    assert_eq!(TestDirectory::with_loans().run_spilljoin(&format!("{JOIN} --how left")), [PAIRS, LEFT_ONLY].concat());
}

#[test]
fn filter_before_an_outer_join_differs_from_one_after_it() {
    let (dir, join) = (TestDirectory::with_loans(), format!("{JOIN} --how left --select loan,branch"));
    dir.assert_joins(&format!("{join} --where \"branch LIKE 'so%'\""), "loan,branch\nL2,south\n");
    let expected_null_padded = "loan,branch\nL1,\nL2,south\nL3,\nL4,\nL5,\n";
    dir.assert_joins(&format!("{join} --right-where \"branch LIKE 'so%'\""), expected_null_padded);
    dir.assert_joins(&format!("{join} --condition 'days < 10'"), expected_null_padded);
    dir.assert_joins(&format!("{join} --left-where 'days < 20' --where 'branch IS NULL'"), "loan,branch\nL4,\n");
}

#[test]
fn duplicate_keys_produce_every_pair_unless_keep_is_set() {
    let dir = TestDirectory::with_pair("k,x\nm,1\nm,2\n", "k,y\nm,old\nn,other\nm,new\n");
    dir.assert_joins("a.csv b.csv --on k", "k,x,y\nm,1,old\nm,1,new\nm,2,old\nm,2,new\n");
    dir.assert_joins("a.csv b.csv --on k --how semi", "k,x\nm,1\nm,2\n");
    dir.assert_joins("a.csv b.csv --on k --keep first", "k,x,y\nm,1,old\nm,2,old\n");
    dir.assert_joins("a.csv b.csv --on k --keep last", "k,x,y\nm,1,new\nm,2,new\n");
}

#[test]
fn composite_key_preserves_part_boundaries() {
    let dir = TestDirectory::with_pair("p,q,x\nab,c,1\n\"a,b\",c,2\nz,z,3\n", "p,q,y\na,bc,4\na,\"b,c\",5\nz,z,6\n");
    dir.assert_joins("a.csv b.csv --on p,q", "p,q,x,y\nz,z,3,6\n");
}

#[test]
fn keys_compare_as_text_unless_match_rule_is_set() {
    for (left, right, rule) in [
        ("0042", "42", "number"),
        ("3", "3.00", "number"),
        (" oak ", "oak", "trim"),
        ("MASSE", "Maße", "case"),
        ("ΟΔΟΣ", "οδος", "case"),
        ("n\u{303}", "ñ", "unicode"),
        ("", "\"\"", "blanks"),
    ] {
        let dir = TestDirectory::with_pair(&format!("k,x\n{left},1\n"), &format!("k,y\n{right},2\n"));
        dir.assert_joins("a.csv b.csv --on k", "k,x,y\n");
        dir.assert_joins(&format!("a.csv b.csv --on k --match {rule}"), &format!("k,x,y\n{left},1,2\n"));
    }
}

#[test]
fn only_configured_strings_are_null() {
    let dir = TestDirectory::with_pair("k,x\nNA,1\nnull,NA\n", "k,y\nNA,2\nnull,3\n");
    dir.assert_joins("a.csv b.csv --on k", "k,x,y\nNA,1,2\nnull,NA,3\n");
    dir.assert_joins("a.csv b.csv --on k --null NA", "k,x,y\nnull,NA,3\n");
}

#[test]
fn values_are_copied_unchanged() {
    let values = "0042,1.10,1e3,TRUE,2031-02-03, padded ,99999999999999999999999,\"say \"\"a,b\"\"\"";
    let dir = TestDirectory::with_pair(&format!("k,a,b,c,d,e,f,g,h\n1,{values}\n2,{values}\n"), "k,y\n1,+5\n");
    dir.assert_joins("a.csv b.csv --on k --how left", &format!("k,a,b,c,d,e,f,g,h,y\n1,{values},+5\n2,{values},\n"));
}

#[test]
fn conflicting_column_names_get_suffix() {
    let dir = TestDirectory::with_pair("k,v,v_right,w,w\n1,a,b,c,d\n", "k,v\n1,e\n");
    dir.assert_joins("a.csv b.csv --on k --suffix _new", "k,v,v_right,w,w,v_new\n1,a,b,c,d,e\n");
    dir.assert_joins("a.csv b.csv --on k", "k,v,v_right,w,w,v_right2\n1,a,b,c,d,e\n");
    dir.assert_usage_error("a.csv b.csv --on k --select w", &["ambiguous"]);
}

#[test]
fn table_joins_with_itself() {
    let dir = TestDirectory::with_files(&[("tree.csv", "node,parent,label\n1,,root\n2,1,limb\n3,2,leaf\n")]);
    dir.assert_joins(
        "tree.csv tree.csv --left-on parent --right-on node --select 'left.label, upper(right.label) AS above'",
        "label,above\nlimb,ROOT\nleaf,LIMB\n",
    );
}

#[test]
fn key_expression_matches_dates_in_different_formats() {
    let dir = TestDirectory::with_pair("sown,crop\n28.03.2031,rye\n", "day,rain\n2031-03-28,4\n");
    let join = |format: &str| format!("a.csv b.csv --left-on \"date(sown, '{format}')\" --right-on day");
    dir.assert_joins(&join("%d.%m.%Y"), "sown,crop,day,rain\n28.03.2031,rye,2031-03-28,4\n");
    dir.assert_data_error(&join("%m.%d.%Y"), &["a.csv, line 2", "28.03.2031"]);
}

#[test]
fn text_is_coerced_to_type_of_other_operand() {
    let dir = TestDirectory::with_pair("k,low,at\n1,8,7:30:00\n2,70,11:00:00\n", "k,high\n1,10\n2,9\n");
    let join = |predicate: &str| format!("a.csv b.csv --on k --select k --where \"{predicate}\"");
    for predicate in ["low < 10", "low < '10'", "at < '10:00:00'", "number(low) < high"] {
        dir.assert_joins(&join(predicate), "k\n1\n");
    }
    dir.assert_joins(&join("text(low) < text(high)"), "k\n2\n");
    dir.assert_usage_error(&join("low < high"), &["low", "high", "number("]);
}

#[test]
fn as_of_join_takes_the_nearest_row_within_its_tolerance() {
    let trades = "coin,at\nx,2031-01-01T10:05:00\nx,2031-01-01T09:00:00\nx,2031-01-01T15:00:00\n";
    let quotes = "coin,since,price\nx,2031-01-01T10:00:00,5\nx,2031-01-01T09:30:00,4\ny,2031-01-01T10:04:00,9\n";
    let (dir, join) =
        (TestDirectory::with_pair(trades, quotes), "a.csv b.csv --on coin --asof 'timestamp(at) >= since'");
    let select = "--select 'substr(at, 12, 2) AS hour, price'";
    dir.assert_joins(&format!("{join} {select}"), "hour,price\n10,5\n15,5\n");
    dir.assert_joins(&format!("{join} {select} --how left --tolerance 30m"), "hour,price\n10,5\n09,\n15,\n");
}

#[test]
fn indicator_and_the_unmatched_files_account_for_every_row() {
    let dir = TestDirectory::with_loans();
    let expected = "reader,side\nada,both\ncyd,both\nada,both\neve,left\n,left\nben,right\n";
    dir.assert_joins(&format!("{JOIN} --how full --indicator side --select reader,side"), expected);
    dir.assert_joins(&format!("{JOIN} --unmatched-left l.csv --unmatched-right r.jsonl"), PAIRS);
    assert_eq!(crate::support::parse_sorted_rows(&dir.read("l.csv"))[1..], [["L4", "eve", "9"], ["L5", "", "30"]]);
    assert_eq!(dir.read("r.jsonl"), "{\"reader\":\"ben\",\"branch\":\"south\"}\n");
}

#[test]
fn each_step_of_a_chain_has_its_own_flags() {
    let dir = TestDirectory::with_loans();
    dir.write("hours.txt", "south|9\neast|8\n");
    dir.write("fees.jsonl", "{\"opens\":9,\"fee\":1.50}\n");
    let chain = format!(
        "{JOIN} --select loan,branch then hours.txt --right-no-header --right-columns branch,opens --on branch \
         --right-delimiter '|' --how left -m 64MiB then fees.jsonl --on opens"
    );
    dir.assert_joins(&chain, "loan,branch,opens,fee\nL2,south,9,1.50\n");
    let all = "loan,branch,opens,fee\nL1,north,,\nL2,south,9,1.50\nL3,north,,\n";
    dir.assert_joins(&format!("{chain} --how left"), all);
}
