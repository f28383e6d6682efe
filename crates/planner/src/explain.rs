//! Renders logical and physical plans as text trees.

use std::fmt;

use spilljoin_common::Size;
use spilljoin_expr::{Expr, Key};

use crate::join_side::JoinSide;
use crate::logical::{LogicalJoin, LogicalPlan, SortKey};
use crate::options::Strategy;
use crate::physical::{PhysicalJoin, PhysicalPlan, PhysicalScan};
use crate::physical_planner::QueryPlan;
use crate::text_tree::{TextTree, format_count};

/// Returns the output of `--explain` for `plan`, which was made for a budget of `budget_bytes`.
pub fn format_plan(plan: &QueryPlan<'_>, budget_bytes: usize) -> String {
    let mut tree = describe_node(&plan.root);
    tree.lines[0] += &format!("; budget {}, threads {}", Size::of(budget_bytes), plan.memory.thread_count);
    tree.to_string()
}

fn describe_node(node: &PhysicalPlan<'_>) -> TextTree {
    let line = match node {
        PhysicalPlan::Scan(scan) => return describe_scan(scan, &scan.logical.name),
        PhysicalPlan::Join(join) => return describe_join(join),
        PhysicalPlan::Sort { input } => match input.as_scan() {
            Some(scan) => format!("sort by {}", format_key(&scan.layout.key)),
            // The order of a join appears in the line of the write.
            None => return describe_node(input),
        },
        PhysicalPlan::KeyFileFilter { filter, .. } => format!("{} is in {}", format_key(&filter.key), filter.file_name),
        PhysicalPlan::Write { output, .. } => match node.list_joins().last().and_then(|join| join.required_order) {
            Some(order) => format!("{} columns, in {order} order", output.column_count),
            None => format!("{} columns", output.column_count),
        },
        PhysicalPlan::WriteKeyFile { key, .. } => format!("key file of {}", format_key(key)),
    };
    TextTree { lines: vec![line], children: node.inputs().iter().map(describe_node).collect() }
}

fn describe_join(join: &PhysicalJoin<'_>) -> TextTree {
    let PhysicalJoin { logical, strategy, .. } = join;
    let algorithm = strategy.get_expected_algorithm();
    let row_count = format_row_count(join.estimate.get_row_count());
    let mut lines = vec![
        format!("{} join{}{row_count}", logical.how, format_join_keys(logical)),
        format!("strategy {algorithm}: {}", strategy.reason),
    ];
    lines.extend(describe_range_algorithm(join));
    lines.extend(describe_match_options(logical));
    lines.extend(format_predicate("then where", join.filter));
    let describe_input = |side: JoinSide| {
        let Some(scan) = join.inputs[side].as_scan() else { return describe_node(&join.inputs[side]) };
        let role = match algorithm {
            Strategy::Merge => "",
            _ if side == strategy.build_side => ", read first",
            _ => ", streamed",
        };
        describe_scan(scan, &format!("{side}: {}{role}", scan.logical.name))
    };
    TextTree { lines, children: JoinSide::BOTH.map(describe_input).into() }
}

fn describe_range_algorithm(join: &PhysicalJoin<'_>) -> Option<String> {
    let algorithm = match (join.strategy.uses_interval_index, join.strategy.algorithm) {
        (false, _) => "the bounds of each pair with equal keys are compared",
        (true, Strategy::Replicated) => "interval index in memory",
        (true, _) => "sweep over sorted runs, with an interval index of each part",
    };
    join.logical.has_bounds().then(|| format!("range algorithm: {algorithm}"))
}

fn describe_scan(scan: &PhysicalScan<'_>, title: &str) -> TextTree {
    let PhysicalScan { logical, estimate, .. } = scan;
    let mut lines = vec![format!("{title}{}", format_row_count(estimate.input_row_count))];
    let predicate = format_predicate("where", logical.predicate.as_ref());
    lines.extend(predicate.map(|line| line + &format_row_count(estimate.get_row_count())));
    if logical.pruned_file_count > 0 {
        let [open_count, file_count] =
            [0, logical.pruned_file_count].map(|count| format_count((logical.table.files().len() + count) as u64));
        lines.push(format!("reads {open_count} of {file_count} files"));
    }
    let mut columns = scan.layout.list_columns();
    columns.sort_unstable();
    columns.dedup();
    let size = estimate.get_record_bytes().map(|bytes| format!(", about {}", Size(bytes))).unwrap_or_default();
    lines.push(format!("carries {} of {} columns{size}", columns.len(), logical.table.columns().len()));
    TextTree { lines, children: Vec::new() }
}

fn describe_logical_node(node: &LogicalPlan) -> TextTree {
    let mut lines = vec![match node {
        LogicalPlan::Scan(scan) => {
            let clauses = scan.predicate.iter().map(|predicate| format!(" where {predicate}"));
            let clauses = clauses.chain(scan.checks.iter().map(|check| format!(" check {check}")));
            format!("Scan {}{}", scan.name, clauses.collect::<String>())
        }
        LogicalPlan::Filter { predicate, .. } => format!("Filter {predicate}"),
        LogicalPlan::Projection { outputs, .. } => {
            format!("Projection {}", Vec::from_iter(outputs.iter().map(|output| &*output.column.name)).join(", "))
        }
        LogicalPlan::Join(join) => format!("Join {}{}", join.how, format_join_keys(join)),
        LogicalPlan::Sort { key: SortKey::Join(order), .. } => format!("Sort in {order} order"),
        LogicalPlan::Sort { key: SortKey::Columns(key), .. } => format!("Sort by {}", format_key(key)),
        LogicalPlan::DistinctKeys { key, .. } => format!("DistinctKeys {}", format_key(key)),
        LogicalPlan::KeyFileFilter { filter, .. } => format!("KeyFileFilter {}", format_key(&filter.key)),
    }];
    if let LogicalPlan::Join(join) = node {
        lines.extend(describe_match_options(join));
    }
    TextTree { lines, children: node.inputs().iter().map(describe_logical_node).collect() }
}

impl fmt::Display for LogicalPlan {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        describe_logical_node(self).fmt(out)
    }
}

/// Returns a line for each option, besides the key, that determines which rows match.
fn describe_match_options(join: &LogicalJoin) -> impl Iterator<Item = String> {
    let asof = join.asof.as_ref();
    let lines = [
        join.keep.map(|keep| format!("keeps the {keep} right row of each key")),
        asof.map(|asof| {
            let directions = if asof.distances.is_some() { ", in either direction" } else { "" };
            format!("takes the row whose {} is nearest to {}{directions}", asof.right, asof.left)
        }),
        format_predicate("tolerance", asof.and_then(|asof| Some(&asof.tolerance_predicates.as_ref()?[0]))),
        join.range.as_ref().map(|range| format!("range ({}) {}", range.shape, range.source)),
        format_predicate("condition", join.condition.as_ref()),
    ];
    lines.into_iter().flatten()
}

fn format_join_keys(join: &LogicalJoin) -> String {
    let [left, right] = join.sides.each_ref().map(|side| side.key.parts());
    let equalities: Vec<_> = left.iter().zip(right).map(|(left, right)| format!("{left} = {right}")).collect();
    if equalities.is_empty() { String::new() } else { format!(" on {}", equalities.join(", ")) }
}

fn format_key(key: &Key) -> String {
    Vec::from_iter(key.parts().iter().map(Expr::to_string)).join(", ")
}

fn format_predicate(label: &str, predicate: Option<&Expr>) -> Option<String> {
    predicate.map(|predicate| format!("{label} {predicate}"))
}

fn format_row_count(row_count: Option<u64>) -> String {
    row_count.map(|count| format!(" (about {} rows)", format_count(count))).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use crate::test_support::{bind_query, create_keyed_table, create_step, plan_query};
    use crate::{Binder, BoundQuery, How, Keep, Order, Output, Validate, WriteTarget, format_plan, optimize};

    /// Compares the bound, the optimized and the physical plan with `golden/NAME.txt`. `UPDATE_GOLDEN=1` rewrites it.
    #[track_caller]
    fn assert_golden(name: &str, bind: impl FnOnce(Binder<'_>) -> spilljoin_common::Result<BoundQuery>) {
        let (mut query, env) = bind_query(bind);
        let bound = query.plan.to_string();
        query.plan = optimize(query.plan, crate::Strategy::Auto, true).0;
        let output = Output::default();
        let target = match query.plan {
            crate::LogicalPlan::DistinctKeys { .. } => {
                WriteTarget::KeyFile { path: "keys".into(), false_positive_rate: None }
            }
            _ => WriteTarget::Table(&output),
        };
        let physical = format_plan(&plan_query(&query, target, &env), env.memory_pool.limit_bytes());
        let actual = format!("# Bound\n{bound}\n# Optimized\n{}\n# Physical\n{physical}", query.plan);
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("golden/{name}.txt"));
        if std::env::var_os("UPDATE_GOLDEN").is_some() {
            std::fs::write(&path, &actual).unwrap();
        }
        assert_eq!(actual, std::fs::read_to_string(path).unwrap());
    }

    #[test]
    fn join_plans_match_the_golden_files() {
        let (customers, products) = (create_step("customers"), create_step("products"));
        let chain_filter = "city = 'Oslo' AND price > 10 AND status <> city";
        let asof = "number(left.total) >= right.price";
        for (name, steps, order) in [
            ("hash_join", vec![products.clone().with_filter("price > 10").with_select("id, price")], None),
            ("spilling_join", vec![customers.clone().with_how(How::Full)], None),
            ("bloom_join", vec![customers.clone().with_right_where("city = 'Oslo'")], None),
            ("anti_join", vec![products.clone().with_how(How::Anti)], None),
            ("asof_join", vec![products.clone().with_asof(asof).with_tolerance("5").with_how(How::Left)], None),
            (
                "ordered_join",
                vec![products.clone().with_keep(Keep::Last).with_validate(Validate::OneToMany)],
                Some(Order::Key),
            ),
            ("chain", vec![customers.with_how(How::Left), products.with_filter(chain_filter)], None),
        ] {
            assert_golden(name, |binder| binder.bind_join(&"orders".into(), &steps, order));
        }
    }

    #[test]
    fn single_table_plans_match_the_golden_files() {
        let input = "orders".into();
        assert_golden("sort", |binder| binder.bind_sort(create_keyed_table(&input)));
        assert_golden("keys", |binder| binder.bind_distinct_keys(create_keyed_table(&input)));
    }
}
