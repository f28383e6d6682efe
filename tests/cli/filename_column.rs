//! `--filename-column`.
#![cfg(test)]

use crate::support::TestDirectory;

fn create_tables() -> TestDirectory {
    let dir = TestDirectory::with_files(&[
        ("t/day=1/a.csv", "id\n1\n2\n"),
        ("t/day=2/b,c.csv", "id\n3\n"),
        ("ids.csv", "id,bin\n1,north\n3,south\n"),
        ("owners.csv", "file,owner\nt/day=1/a.csv,ada\n"),
    ]);
    dir.run_spilljoin("sort ids.csv --on id -o ids.parquet");
    dir
}

#[test]
fn last_column_has_the_file_of_each_row() {
    let dir = create_tables();
    let expected = "id,day,file,bin\n1,1,t/day=1/a.csv,north\n3,2,\"t/day=2/b,c.csv\",south\n";
    for table in ["t", "'t/*/*.csv'"] {
        dir.assert_joins(&format!("{table} ids.csv --on id --left-filename-column file"), expected);
    }
    dir.run_spilljoin("ids.parquet t --on id --how semi --left-filename-column file -o out.parquet");
    assert_eq!(
        dir.run_spilljoin("sort out.parquet --on id"),
        "id,bin,file\n1,north,ids.parquet\n3,south,ids.parquet\n"
    );
    let arguments = "- ids.parquet --on id --filename-column f --where 'id = 1' --select 'left.f AS a, right.f AS b'";
    assert_eq!(dir.run_spilljoin(&format!("{arguments} < ids.csv")), "a,b\nstandard input,ids.parquet\n");
}

#[test]
fn filename_may_be_a_key() {
    let dir = create_tables();
    let expected = "id,day,file,owner\n1,1,t/day=1/a.csv,ada\n2,1,t/day=1/a.csv,ada\n";
    dir.assert_joins("t owners.csv --on file --left-filename-column file", expected);
}

#[test]
fn name_may_not_be_empty_or_that_of_a_column() {
    let dir = create_tables();
    dir.assert_usage_error(
        "t ids.csv --on id --left-filename-column Day",
        &["t: ", "\"day\"", "--left-filename-column"],
    );
    dir.assert_usage_error("t ids.csv --on id --filename-column bin", &["ids.csv: ", "collides"]);
    dir.assert_usage_error("t ids.csv --on id --filename-column ''", &["empty"]);
}
