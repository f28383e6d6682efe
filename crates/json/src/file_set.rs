//! A bit set of file indexes, whose growth is charged to the memory pool.

use spilljoin_common::Result;

use crate::context::InferenceContext;

const WORD_BITS: usize = u64::BITS as usize;

#[derive(Debug, Default)]
pub(crate) struct FileSet {
    words: Vec<u64>,
}

impl FileSet {
    pub fn contains(&self, file_index: usize) -> bool {
        self.words.get(file_index / WORD_BITS).is_some_and(|word| word >> (file_index % WORD_BITS) & 1 == 1)
    }

    pub fn insert(&mut self, file_index: usize, context: &mut InferenceContext) -> Result<()> {
        self.grow_to(file_index / WORD_BITS + 1, context)?;
        self.words[file_index / WORD_BITS] |= 1 << (file_index % WORD_BITS);
        Ok(())
    }

    pub fn merge(&mut self, other: &Self, context: &mut InferenceContext) -> Result<()> {
        self.grow_to(other.words.len(), context)?;
        self.words.iter_mut().zip(&other.words).for_each(|(word, other_word)| *word |= other_word);
        Ok(())
    }

    fn grow_to(&mut self, word_count: usize, context: &mut InferenceContext) -> Result<()> {
        if word_count > self.words.len() {
            // A vector that grows by doubling holds up to twice its length.
            context.charge(2 * size_of::<u64>() * (word_count - self.words.len()))?;
            self.words.resize(word_count, 0);
        }
        Ok(())
    }
}
