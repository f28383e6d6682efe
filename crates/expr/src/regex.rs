//! Regular expressions whose automaton and per-thread search caches are reserved in the memory pool.
//!
//! A predicate needs no match bounds, so only the forward NFA is compiled, which is several times smaller than the
//! reverse one. A lazy DFA searches it, with the PikeVM as the fallback when the DFA quits.

use std::cell::RefCell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use foldhash::HashMap;
use memchr::memmem::Finder;
use regex_automata::hybrid::dfa::{self, DFA};
use regex_automata::nfa::thompson::pikevm::{self, PikeVM};
use regex_automata::nfa::thompson::{self, NFA, WhichCaptures};
use regex_automata::util::prefilter::Prefilter;
use regex_automata::util::syntax;
use regex_automata::{Input, MatchKind};
use regex_syntax::hir::{Hir, HirKind};
use spilljoin_common::{Error, KIB, MIB, format_for_message};

use crate::error::{SqlError, SqlResult};
use crate::memory::ExpressionMemory;

const RESERVATION_PURPOSE: &str = "compiling a regular expression";
/// Compilation doubles its NFA size limit from the first of these to the last, and reserves for each attempt.
const MIN_NFA_LIMIT_BYTES: usize = 64 * KIB;
const MAX_NFA_LIMIT_BYTES: usize = 64 * MIB;
/// Peak bytes of compilation for each byte of the limit: the builder's growing state list and the finished NFA.
const COMPILE_BYTES_PER_LIMIT_BYTE: usize = 3;
/// Bytes for the compiler's UTF-8 tables, the literal prefilter, and the pages of its code and Unicode tables.
const COMPILE_FIXED_BYTES: usize = MIB;
/// Bytes of syntax tree for each byte of a pattern.
const SYNTAX_BYTES_PER_BYTE: usize = 256;
/// Bytes of syntax tree for a Unicode class such as `\w` or `\pL`.
const CLASS_BYTES: usize = 16 * KIB;
/// A thread's DFA cache exceeds the NFA's minimum by this many bytes per NFA byte, clamped to the two limits below.
const STATE_BYTES_PER_NFA_BYTE: usize = 32;
const MIN_STATE_BYTES: usize = 32 * KIB;
const MAX_STATE_BYTES: usize = 256 * KIB;
/// The lazy DFA quits after this many cache clears, if it searched fewer than [`MIN_BYTES_PER_STATE`] per state.
const MIN_CACHE_CLEAR_COUNT: usize = 3;
const MIN_BYTES_PER_STATE: usize = 10;

thread_local! {
    /// This thread's caches for each regex, by id. A shared pool would need a lock on every row.
    static CACHES: RefCell<HashMap<u64, Box<(dfa::Cache, pikevm::Cache)>>> = RefCell::default();
}

/// A compiled regular expression.
#[derive(Debug)]
pub(crate) struct Regex {
    pub pattern: String,
    dfa: DFA,
    fallback: PikeVM,
    /// Finds a literal that every match contains, so that most texts skip the fallback.
    required_literal: Finder<'static>,
    id: u64,
}

impl Regex {
    /// Compiles `pattern`, and charges the result and each thread's caches to `memory`.
    pub fn compile(pattern: String, memory: &ExpressionMemory) -> SqlResult<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let (nfa, prefilter, required_literal) = compile_nfa(&pattern, memory)?;
        let shared_bytes = nfa.memory_usage() + prefilter.as_ref().map_or(0, Prefilter::memory_usage);
        let config = DFA::config()
            .prefilter(prefilter)
            .unicode_word_boundary(true)
            .minimum_cache_clear_count(Some(MIN_CACHE_CLEAR_COUNT))
            .minimum_bytes_per_state(Some(MIN_BYTES_PER_STATE));
        let state_bytes = (STATE_BYTES_PER_NFA_BYTE * nfa.memory_usage()).clamp(MIN_STATE_BYTES, MAX_STATE_BYTES);
        let dfa_cache_bytes = config.get_minimum_cache_capacity(&nfa).map_err(Error::wrap_internal)? + state_bytes;
        let dfa = DFA::builder().configure(config.cache_capacity(dfa_cache_bytes)).build_from_nfa(nfa.clone());
        let (dfa, fallback) =
            (dfa.map_err(Error::wrap_internal)?, PikeVM::new_from_nfa(nfa).map_err(Error::wrap_internal)?);
        // The DFA's cache counts the lengths of its lists, whose capacities may be twice that.
        let thread_bytes = dfa_cache_bytes + state_bytes + fallback.create_cache().memory_usage();
        memory.retain(shared_bytes, thread_bytes, "a regular expression")?;
        Ok(Self { pattern, dfa, fallback, required_literal, id: NEXT_ID.fetch_add(1, Relaxed) })
    }

    /// Returns whether the pattern matches anywhere in `text`.
    pub fn is_match(&self, text: &[u8]) -> bool {
        CACHES.with_borrow_mut(|caches| {
            let create_caches = || Box::new((self.dfa.create_cache(), self.fallback.create_cache()));
            let (dfa_cache, fallback_cache) = &mut **caches.entry(self.id).or_insert_with(create_caches);
            let input = Input::new(text).earliest(true);
            match self.dfa.try_search_fwd(dfa_cache, &input) {
                Ok(found) => found.is_some(),
                Err(_) => self.required_literal.find(text).is_some() && self.fallback.is_match(fallback_cache, input),
            }
        })
    }
}

/// Returns the NFA of `pattern`, a search for the literals that start its matches if that is faster, and a search for
/// its longest required literal.
fn compile_nfa(pattern: &str, memory: &ExpressionMemory) -> SqlResult<(NFA, Option<Prefilter>, Finder<'static>)> {
    let is_class = |pair: &&[u8; 2]| matches!(pair, [b'\\', b'w' | b'W' | b'p' | b'P' | b'd' | b'D'] | [b'[', _]);
    let class_count = pattern.as_bytes().array_windows().filter(is_class).count();
    let syntax_bytes = SYNTAX_BYTES_PER_BYTE * pattern.len() + CLASS_BYTES * class_count;
    let _syntax = memory.reserve_temporarily(COMPILE_FIXED_BYTES + syntax_bytes, RESERVATION_PURPOSE)?;
    let hir = syntax::parse_with(pattern, &syntax::Config::new().utf8(false)).map_err(create_pattern_error)?;
    let mut limit_bytes = MIN_NFA_LIMIT_BYTES;
    while limit_bytes <= MAX_NFA_LIMIT_BYTES {
        let _states = memory.reserve_temporarily(COMPILE_BYTES_PER_LIMIT_BYTE * limit_bytes, RESERVATION_PURPOSE)?;
        let config = thompson::Config::new().utf8(false).which_captures(WhichCaptures::None);
        match NFA::compiler().configure(config.nfa_size_limit(Some(limit_bytes))).build_from_hir(&hir) {
            Ok(nfa) => {
                let prefilter = Prefilter::from_hir_prefix(MatchKind::LeftmostFirst, &hir);
                let prefilter = prefilter.filter(|prefilter| prefilter.is_fast() && !nfa.is_always_start_anchored());
                return Ok((nfa, prefilter, Finder::new(find_required_literal(&hir)).into_owned()));
            }
            Err(error) if error.size_limit().is_some() => limit_bytes *= 2,
            Err(error) => return Err(create_pattern_error(error)),
        }
    }
    let remedy = "lower its repetition counts, or write [0-9A-Za-z_] for \\w, which has every Unicode letter";
    Err(SqlError::new("the regular expression compiles to over 64 MiB", remedy))
}

/// Returns the longest literal outside any alternation or repetition of `hir`. It may be empty.
fn find_required_literal(hir: &Hir) -> &[u8] {
    match hir.kind() {
        HirKind::Literal(literal) => &literal.0,
        HirKind::Capture(capture) => find_required_literal(&capture.sub),
        HirKind::Concat(items) => {
            items.iter().map(find_required_literal).max_by_key(|bytes| bytes.len()).unwrap_or(&[])
        }
        _ => &[],
    }
}

fn create_pattern_error(error: impl std::error::Error + Send + Sync + 'static) -> SqlError {
    let message = error.to_string();
    let reason = message.lines().last().unwrap_or_default().trim_start_matches("error: ");
    SqlError::new(
        format!("bad regular expression: {}", format_for_message(reason)),
        "the syntax is that of Rust's regex crate",
    )
    .with_source(error)
}

impl PartialEq for Regex {
    fn eq(&self, other: &Self) -> bool {
        self.pattern == other.pattern
    }
}

impl Drop for Regex {
    /// Frees the caches of the job's own thread. Those of worker threads end with their threads.
    fn drop(&mut self) {
        let _ = CACHES.try_with(|caches| caches.borrow_mut().remove(&self.id));
    }
}
