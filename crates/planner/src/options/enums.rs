//! Options whose value is one of a fixed set of keywords.

use spilljoin_common::keyword_enum;

keyword_enum! {
    /// The type of a join.
    #[derive(Default)]
    How {
        /// Pairs of rows that match.
        #[default]
        Inner = "inner",
        /// Matching pairs, and unmatched left rows.
        Left = "left",
        /// Matching pairs, and unmatched right rows.
        Right = "right",
        /// Matching pairs, and the unmatched rows of both sides.
        Full = "full",
        /// The left rows that have a match.
        Semi = "semi",
        /// The left rows that have no match.
        Anti = "anti",
        /// Every pair of rows.
        Cross = "cross",
    }
}

keyword_enum! {
    /// A join algorithm.
    #[derive(Default)]
    Strategy {
        /// The planner chooses, and execution adapts.
        #[default]
        Auto = "auto",
        /// A hash join against one shared in-memory table.
        Replicated = "replicated",
        /// A join against an in-memory set of the build side's keys.
        KeySet = "key-set",
        /// A reduce-side join whose probe side is first filtered by a Bloom filter.
        Bloom = "bloom",
        /// Both tables are spilled as sorted runs and merge-joined.
        ReduceSide = "reduce-side",
        /// A merge join of inputs that are already sorted by key.
        Merge = "merge",
    }
}

keyword_enum! {
    /// An order of the result.
    Order {
        /// The order of the first table's rows.
        Left = "left",
        /// The order of the last step's keys, nulls last.
        Key = "key",
    }
}

keyword_enum! {
    /// Which of the right rows that share a key is used.
    Keep {
        /// The first in the input.
        First = "first",
        /// The last in the input.
        Last = "last",
    }
}

keyword_enum! {
    /// The sides on which keys must be unique.
    Validate {
        /// Both sides.
        OneToOne = "1:1",
        /// The left side.
        OneToMany = "1:m",
        /// The right side.
        ManyToOne = "m:1",
    }
}
