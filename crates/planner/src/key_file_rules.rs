//! The encoding of match rules in a key file. The bit positions are part of the file format.

use spilljoin_expr::Match;

/// Returns the bits that represent `rules`.
pub fn encode_match_rules(Match { trim, case, unicode, number, blanks }: Match) -> u8 {
    [blanks, number, unicode, case, trim].into_iter().fold(0, |bits, is_set| bits << 1 | u8::from(is_set))
}

pub(crate) fn decode_match_rules(bits: u8) -> Match {
    let [trim, case, unicode, number, blanks] = std::array::from_fn(|bit| bits >> bit & 1 == 1);
    Match { trim, case, unicode, number, blanks }
}
