//! Tables that TPC-H lacks: skewed UUID keys, as-of inputs, and tables of a chosen shape.

use std::fmt::{self, Display};
use std::io::Write;
use std::num::NonZeroU64;

use fastrand::Rng;
use pico_args::Arguments;
use xxhash_rust::xxh3::xxh3_128;

use crate::Result;
use crate::table::Table;

// Rows at scale 1.
const USERS: f64 = 2e6;
const CLICKS: f64 = 6e6;
const TRADES: f64 = 3e6;
const QUOTES: f64 = 6e6;
const SYMBOLS: f64 = 2500.0;

const FIRST_MICROSECOND: u64 = 1_700_000_000_000_000;
const MICROSECONDS_BETWEEN_QUOTES: u64 = 1000;

const WORDS: [&str; 8] = ["amber", "birch", "cedar", "delta", "ember", "fjord", "grove", "heath"];
const NON_ASCII_WORDS: [&str; 8] = ["größe", "東京都", "Москва", "ελιά", "añejo", "서울", "مدينة", "🦀🦀"];
const COUNTRIES: [&str; 8] = ["BR", "DE", "FR", "IN", "JP", "NG", "SE", "US"];

pub fn write_users(scale: f64, mut rng: Rng, output: impl Write) -> Result<()> {
    let mut table = Table::new("user_id,name,email,country,signup_date", output)?;
    for user in 0..scale_row_count(USERS, scale) {
        let (first, last) = (choose_word(&WORDS, &mut rng), choose_word(&WORDS, &mut rng));
        let country = choose_word(&COUNTRIES, &mut rng);
        let (year, month, day) = (rng.u32(2010..2025), rng.u32(1..=12), rng.u32(1..=28));
        table.push(format_args!(
            "{}|{first} {last}|{first}.{last}.{user}@mail.example.com|{country}|{year}-{month:02}-{day:02}",
            Uuid(user)
        ))?;
    }
    table.finish()
}

/// 10% of the clicks belong to one user, 5% match no user, and the rest follow a Zipf distribution.
pub fn write_clicks(scale: f64, mut rng: Rng, output: impl Write) -> Result<()> {
    let users = scale_row_count(USERS, scale);
    let mut table = Table::new("click_id,user_id,clicked_at,page,dwell_ms", output)?;
    for click in 0..scale_row_count(CLICKS, scale) {
        let user = match rng.u32(0..20) {
            0 | 1 => 0,
            2 => users + rng.u64(0..users),
            // A log-uniform rank has a density proportional to 1 / rank.
            _ => permute_index((users as f64).powf(rng.f64()) as u64, users),
        };
        let (second, page) = (1_700_000_000 + click / 10, choose_word(&WORDS, &mut rng));
        let (item, dwell) = (rng.u32(0..100_000), rng.u32(0..60_000));
        table.push(format_args!("{click}|{}|{second}|/{page}/{item}|{dwell}", Uuid(user)))?;
    }
    table.finish()
}

pub fn write_trades(scale: f64, mut rng: Rng, output: impl Write) -> Result<()> {
    let span = scale_row_count(QUOTES, scale) * MICROSECONDS_BETWEEN_QUOTES;
    let mut table = Table::new("trade_id,symbol,trade_time,price,shares", output)?;
    for trade in 0..scale_row_count(TRADES, scale) {
        let (symbol, time) = (rng.u64(0..scale_row_count(SYMBOLS, scale)), FIRST_MICROSECOND + rng.u64(0..span));
        let (price, shares) = (Cents(rng.u32(100..100_000)), rng.u32(1..5000));
        table.push(format_args!("{trade}|SYM{symbol:05}|{time}|{price}|{shares}"))?;
    }
    table.finish()
}

/// No two quotes share a time, so every tool must pick the same one. They are in no useful order.
pub fn write_quotes(scale: f64, mut rng: Rng, output: impl Write) -> Result<()> {
    let count = scale_row_count(QUOTES, scale);
    let mut table = Table::new("symbol,quote_time,bid,ask,venue", output)?;
    for quote in 0..count {
        let time = FIRST_MICROSECOND + permute_index(quote, count) * MICROSECONDS_BETWEEN_QUOTES;
        let (symbol, bid) = (rng.u64(0..scale_row_count(SYMBOLS, scale)), rng.u32(100..100_000));
        let (ask, venue) = (bid + rng.u32(1..20), choose_word(&WORDS, &mut rng));
        table.push(format_args!("SYM{symbol:05}|{time}|{}|{}|{venue}", Cents(bid), Cents(ask)))?;
    }
    table.finish()
}

/// A table that uses each key of a range equally often, in scattered order.
pub struct Shape {
    prefix: String,
    rows: u64,
    keys: NonZeroU64,
    first_key: u64,
    columns: usize,
    style: String,
}

impl Shape {
    pub fn from_arguments(arguments: &mut Arguments) -> Result<Self> {
        Ok(Self {
            prefix: arguments.value_from_str("--prefix")?,
            rows: arguments.value_from_str("--rows")?,
            keys: arguments.value_from_str("--keys")?,
            first_key: arguments.opt_value_from_str("--first-key")?.unwrap_or(0),
            columns: arguments.value_from_str("--columns")?,
            style: arguments.value_from_str("--style")?,
        })
    }

    pub fn write(&self, mut rng: Rng, output: impl Write) -> Result<()> {
        let (key_names, words, format_key): (_, _, fn(u64) -> String) = match self.style.as_str() {
            "number" => ("key", WORDS, |key| key.to_string()),
            "unicode" => ("key", NON_ASCII_WORDS, |key| {
                format!("{}·{key}", NON_ASCII_WORDS[key as usize % NON_ASCII_WORDS.len()])
            }),
            "composite" => ("site,path,part", WORDS, |key| {
                format!("https://shop-{}.example.com|/catalogue/items/{}|{}", key % 97, Uuid(key / 4), key % 4)
            }),
            other => return Err(format!("unknown style {other}").into()),
        };
        let names: String = (1..=self.columns).map(|column| format!(",{}{column}", self.prefix)).collect();
        let mut table = Table::new(&format!("{key_names}{names}"), output)?;
        let start = rng.u64(0..self.keys.get());
        for row in 0..self.rows {
            let mut line = format_key(self.first_key + permute_index(start + row, self.keys.get()));
            for _ in 0..self.columns {
                fmt::write(&mut line, format_args!("|{}{}", choose_word(&words, &mut rng), rng.u32(0..10_000)))?;
            }
            table.push(line)?;
        }
        table.finish()
    }
}

pub fn scale_row_count(at_scale_one: f64, scale: f64) -> u64 {
    (at_scale_one * scale).ceil() as u64
}

fn choose_word(words: &[&'static str], rng: &mut Rng) -> &'static str {
    words[rng.usize(..words.len())]
}

/// Permutes `0..count`: the multiplier is a prime larger than any count.
fn permute_index(index: u64, count: u64) -> u64 {
    const PRIME: u128 = 11_400_714_819_323_198_549;
    (u128::from(index) * PRIME % u128::from(count)) as u64
}

/// A UUID derived from the hash of an integer.
struct Uuid(u64);

impl Display for Uuid {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let bits = xxh3_128(&self.0.to_le_bytes());
        let part = |shift: u32, width: u32| (bits >> shift) as u64 & ((1 << width) - 1);
        let (a, b, c, d, e) = (part(96, 32), part(80, 16), part(64, 12), part(48, 14) | 0x8000, part(0, 48));
        write!(formatter, "{a:08x}-{b:04x}-4{c:03x}-{d:04x}-{e:012x}")
    }
}

struct Cents(u32);

impl Display for Cents {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}.{:02}", self.0 / 100, self.0 % 100)
    }
}
