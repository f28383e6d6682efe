use spilljoin_expr::Expr;
use spilljoin_types::{DataType, Value};

use crate::sample::{check_cases, create_scope, format_value, text};

#[test]
fn every_date_in_three_centuries_round_trips() {
    let date = Expr::parse_keys("date(day)", &create_scope([("day", DataType::DelimitedText)])).unwrap().remove(0);
    for days in -40_000..70_000 {
        let day = format_value(&Value::Date(days));
        assert_eq!(date.evaluate(&|_| text(&day)).unwrap(), Value::Date(days), "{day}");
    }
    for day in "2100-02-29 2020-04-31 2020-13-01 2020-00-01 2020-01-00 2020-01-0: 20é-01-01 2020-01-011".split(' ') {
        assert!(date.evaluate(&|_| text(day)).is_err(), "{day}");
    }
}

#[test]
fn text_functions_count_characters() {
    check_cases(
        "lower(name) => émile
        UPPER(name) => ÉMILE
        upper('straße') => STRASSE
        length(name) => 5
        length(empty) => 0
        substr(name, 2) => mile
        substr(name, 1, 2) => Ém
        substr(name, 0, 2) => É
        substr(name, -2) => le
        substr(name, 9) => ``
        substr(name, 2, 0) => ``
        substr(phone, zip, 1) => 5
        substring(name FROM 2 FOR 2) => mi
        trim('\u{a0} a b ') => a b
        ltrim(' a ') => `a `
        rtrim(' a ') => ` a`
        trim('xaxy', 'xy') => a
        trim(LEADING '0' FROM zip) => 7
        replace(phone, '-', '') => 4155550101
        replace(name, '', 'x') => Émile
        zip || '/' || decimal || 'it''s' => 007/-2.50it's
        regexp_like(phone, '^4\\d+-') => true
        regexp_like(name, '\\bÉmile\\b') AND NOT regexp_like(name, '\\bmile') => true
        regexp_like(phone, '555-01') AND NOT regexp_like(phone, '556-') => true
        '\u{a7ce}' ILIKE '\u{a7cf}' => true
        regexp_like(name, '^é') => false
        regexp_like(name, '^é', 'i') => true",
    );
}

#[test]
fn functions_propagate_null() {
    for name in "number text date timestamp time lower upper trim length abs year".split(' ') {
        check_cases(&format!("{name}(none) => NULL\n{name}(NULL) => NULL"));
    }
    check_cases(
        "name || none => NULL
        substr(name, 1, NULL) => NULL
        trim(name, none) => NULL
        replace(name, 'x', none) => NULL
        regexp_like(none, 'a') => NULL
        none + 1 => NULL
        date + NULL => NULL",
    );
}

#[test]
fn coalesce_and_nullif_preserve_text() {
    check_cases(
        "coalesce(none, zip, 0) => 007
        coalesce(none, 0) < 1 => true
        coalesce(none, NULL) => NULL
        coalesce(int, 0.5) => 7
        nullif(zip, 7) => NULL
        nullif(zip, 8) => 007
        nullif(zip, '') => 007
        nullif(empty, '') => NULL",
    );
}

#[test]
fn casts_convert_or_fail() {
    check_cases(
        "number(zip) => 7
        number(' 1e3 ') => 1000
        text(decimal) => -2.50
        text(nested) => [1]
        CAST(price AS INTEGER) => 3
        CAST(decimal AS BIGINT) => -3
        CAST(price AS DECIMAL(5, 3)) => 2.500
        CAST(float AS DECIMAL) => 0.1
        CAST(price AS DOUBLE) => 2.5
        CAST(int AS VARCHAR) = '7' => true
        CAST(order AS BOOLEAN) => true
        CAST(wall AS DATE) => 2020-01-31
        CAST(clock AS TIME) => 08:00:00
        CAST(day AS TIMESTAMP) => 1997-12-31T00:00:00
        CAST(offset AS TIMESTAMPTZ) => 2020-01-31T10:00:00Z
        CAST(day AS TIMESTAMPTZ) => 1997-12-31T00:00:00Z
        CAST(wall AS TIMESTAMPTZ) = utc => true
        CAST(utc AS TIMESTAMP) = wall => true
        CAST(offset AS TIMESTAMP) => data; has a time zone
        CAST('+010000-01-01' AS DATE) - DATE '9999-12-31' => 1
        CAST(cap AS TINYINT) => data; 8-bit; BIGINT
        CAST(pay * 1e6 AS INTEGER) => data; 32-bit; BIGINT
        CAST(CAST(pay * 0 + 123456790 AS FLOAT) AS BIGINT) => 123456792
        CAST(long AS FLOAT) => data; single-precision; DOUBLE
        timestamp('9999-12-31 10:00 +0500', '%Y-%m-%d %H:%M %z') => 9999-12-31T05:00:00Z
        timestamp('1700000000.5', '%s.%f') => 2023-11-14T22:13:20.5Z
        DATE '2024-01-02' + INTERVAL '-1 day 2 hours' => 2024-01-01T02:00:00
        DATE '2024-01-02' + INTERVAL '1 day -2 hours' => 2024-01-02T22:00:00
        CAST(pay AS DECIMAL(4, 1)) => data; overflows DECIMAL(4, 1)
        CAST(nan AS DECIMAL) => data; NaN
        CAST(bad AS BOOLEAN) => data; true or false
        CAST(date AS INTEGER) => usage; cannot become a number
        CAST(pay AS BLOB) => usage; BLOB",
    );
}

#[test]
fn dates_parse_year_first_or_with_a_format() {
    check_cases(
        "date(midnight) => 1997-12-31
        date('2006/5/9') => 2006-05-09
        date(american, '%m/%d/%Y') => 2006-05-19
        date(20060519, '%Y%m%d') => 2006-05-19
        date('19 May 2006', '%d %b %Y') => 2006-05-19
        date('1969-12-31 23:59') => 1969-12-31
        timestamp(date) => 2020-01-31T00:00:00
        timestamp('2020-01-31 1:02:03.25') => 2020-01-31T01:02:03.25
        timestamp('31.01.2020 10:30', '%d.%m.%Y %H:%M') => 2020-01-31T10:30:00
        timestamp('2020-01-31 10:30 -0130', '%Y-%m-%d %H:%M %z') => 2020-01-31T12:00:00Z
        timestamp(pay, '%s') => 1970-01-01T02:30:00Z
        time(wall) => 10:00:00
        time(midnight) => 00:00:00
        year(date) => 2020
        year(day) => 1997
        EXTRACT(YEAR FROM utc) => 2020
        date(american) => data; 5/19/2006; format
        date(american, '%d/%m/%Y') => data; 5/19/2006; %d/%m/%Y
        date('03/01/24', '%m/%d/%Y') => usage; 03/01/24
        date('03/01/24', '%m/%d/%y') => 2024-03-01
        date('01/01/0001', '%m/%d/%Y') => 0001-01-01
        timestamp('2024-03-01 10:00 Asia/Tokyo', '%Y-%m-%d %H:%M %Q') => usage; Tokyo
        date('2021-02-29') => usage; 2021-02-29
        date(day, 'YYYY-MM-DD') => usage; %Y
        time('8:60') => usage; time of day",
    );
}

#[test]
fn times_add_and_subtract() {
    check_cases(
        "date + 30 => 2020-03-01
        date - 31 => 2019-12-31
        date - DATE '2020-01-01' => 30
        date(day) - midnight => 0
        wall - date => 36000
        time - clock => 7200
        wall + INTERVAL '90m' => 2020-01-31T11:30:00
        utc - INTERVAL '2' DAY => 2020-01-29T10:00:00Z
        day + INTERVAL 1 DAY > '1997-12-31 23:00' => true
        date + price => data; whole number of days
        wall + 1 => usage; INTERVAL
        date + INTERVAL '1 month' => usage; no fixed length",
    );
}
