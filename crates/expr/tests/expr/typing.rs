use crate::sample::check_cases;

#[test]
fn text_is_coerced_to_the_type_of_the_other_operand() {
    check_cases(
        "pay > 10000 => false
        zip = 7 => true
        zip = int => true
        price = -decimal => true
        number(pay) > cap => false
        pay + cap => 19000
        order = true => true
        clock < time => true
        day < date => true
        float = 0.1 => true
        single = 1.1 => true
        numeral = 15 => true
        nan = nan AND nan > 1e300 => true
        int = date => usage; a number; a date
        yes > 0 => usage; a boolean
        nested = nested => usage; nested",
    );
}

#[test]
fn string_literal_type_is_inferred_only_in_an_ordering() {
    check_cases(
        "pay > '10000' => false
        '10000' < pay => false
        midnight <= '1997-12-31' => true
        day >= '1997-12-31 00:00:00' => true
        clock < '10:00:00' => true
        phone < 'a' => true
        text(pay) > '10000' => true
        zip = '7' => false
        zip <> '007' => false
        midnight = '1997-12-31' => false
        int = '007' => true
        int = 'x' => usage; not a number",
    );
}

#[test]
fn delimited_field_is_never_the_empty_string() {
    check_cases(
        "name = '' => usage; name IS NULL
        '' <> name => usage; IS NOT NULL
        name IN ('a', '') => usage; IS NULL
        empty = '' => true
        trim(name) = '' => false",
    );
}

#[test]
fn ordering_two_texts_requires_a_cast() {
    check_cases(
        "pay > cap => usage; pay; cap; number(; date(; text(; 9 > 10
        pay BETWEEN zip AND cap => usage; number(
        trim(pay) > cap => usage; number(
        text(pay) > cap => true
        date(day) >= midnight => true
        pay = cap => false",
    );
}

#[test]
fn zoned_and_unzoned_times_are_incomparable() {
    check_cases(
        "offset = utc => true
        timestamp(offset) = utc => true
        timestamp(offset) >= offset => true
        offset > '2020-01-31T09:59:59Z' => true
        wall > date => true
        wall < utc => usage; zoned
        date < utc => usage; zoned
        utc > '2020-01-01' => usage; no time zone
        offset > '2020-01-01' => data; has a time zone
        midnight < utc => data; no time zone
        timestamp(offset) > midnight => data; zoned",
    );
}

#[test]
fn mixed_columns_are_typed_by_their_values() {
    check_cases(
        "mixed_number > 9 => true
        mixed_number > '9' => true
        mixed_number = '10' => true
        mixed_number > zip => true
        mixed_number IN (10, 11) => true
        mixed_text = 'nine' => true
        mixed_text > 9 => data; nine
        mixed_text > name => data; two texts
        mixed_number IS DISTINCT FROM name => data; Émile",
    );
}
