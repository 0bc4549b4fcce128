//! Where the GPU-hours went.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::common::plan_err;
use datafusion::error::Result;
use foldhash::HashMap;
use luciola_model::Interval;
use luciola_sql::extension::Arguments;

use super::rows::{Column, GPU, JOB, Kind, Row, Rows, SPAN};
use super::table::{Question, Request};
use crate::analysis::allocation::{Hold, absences, cut_at};
use crate::analysis::idle::{self, IdleRule};
use crate::calendar::Zone;
use crate::mapping::{Mapping, PRICES, Prices};
use crate::spans::{Span, Spans};

const SHARE: &[Column] = &[("share", Kind::Number), ("hours", Kind::Number)];

fn idle_rule(arguments: &mut Arguments) -> Result<IdleRule> {
    let idle_for = arguments.interval("idle_for")?.unwrap_or(IdleRule::default().idle_for);
    Ok(IdleRule { idle_for, watts: arguments.number("idle_watts")? })
}

fn part_of(hold: &Hold, span: Span) -> Row<'_> {
    let row = Row::new().gpu(&hold.gpu).job(&hold.job).span(span);
    row.number("share", hold.share).number("hours", hold.share * span.hours())
}

/// `fleet_holds(start, end)`
pub fn holds(arguments: &mut Arguments) -> Result<Question> {
    let span = super::span(arguments)?;
    let answer = move |mut request: Request| async move {
        let cards = request.holds(span).await?;
        for hold in cards.values().flat_map(|card| &card.holds) {
            request.rows.add(part_of(hold, hold.span))?;
        }
        Ok(request.rows)
    };
    Ok(Question::new(&[GPU, JOB, SPAN, SHARE], answer).reading(span, &["utilisation"], &[]))
}

/// `fleet_spells(start, end, idle_for, idle_watts, priced)`: each hold as a spell of the kind `held`, its parts
/// that were `idle` or `blank`, and the times at which a GPU was `absent`.
pub fn spells(mapping: &Mapping, arguments: &mut Arguments) -> Result<Question> {
    let (span, rule) = (super::span(arguments)?, idle_rule(arguments)?);
    let prices = match arguments.flag("priced")?.then(|| mapping.prices()) {
        None => None,
        Some(Ok(Some(prices))) => Some(Arc::new(prices)),
        Some(Ok(None)) => return plan_err!("there is no table {PRICES}; `luciola table put` loads one"),
        Some(Err(error)) => return plan_err!("{error}"),
    };
    let columns = [GPU, JOB, SPAN, SHARE, &[("kind", Kind::Text), ("cost", Kind::Number)]];
    let answer = move |request| answer_spells(request, span, rule, prices.clone());
    Ok(Question::new(&columns, answer).reading(span, &["utilisation"], &["power"]))
}

async fn answer_spells(
    mut request: Request,
    span: Span,
    rule: IdleRule,
    prices: Option<Arc<Prices>>,
) -> Result<Rows> {
    let inventory = &mut request.inventory(span.widened(rule.idle_for)).await?;
    let (mut cards, idle) = idle::idle(inventory, rule).await?;
    let changes = prices.as_ref().map_or(vec![], |prices| prices.changes(Zone::utc()));
    cut_at(&mut cards, &changes, &request.reader.memory)?;
    let mut by_model = HashMap::default();
    for card in cards.values() {
        for hold in card.holds_in(span) {
            let (held, model) = (Spans::from(hold.span.within(span)), hold.gpu.model_name.as_str());
            let era = changes.partition_point(|&change| change <= hold.span.start);
            let look_up = || prices.as_ref()?.per_hour(model, hold.span.start, Zone::utc());
            let price = *by_model.entry((model, era)).or_insert_with(look_up);
            let idle = hold.job.as_ref().and_then(|job| idle.get(&(hold.gpu.clone(), job.clone())));
            let parts =
                [("held", &held), ("idle", idle.unwrap_or(Spans::NONE)), ("blank", card.blank_of(&hold.gpu))];
            for (kind, spans) in parts {
                for part in held.and(spans).iter() {
                    let cost = price.map(|price| price * hold.card_share * part.hours());
                    request.rows.add(part_of(hold, part).text("kind", kind).number("cost", cost))?;
                }
            }
        }
    }
    for (gpu, gap) in absences(&cards, span) {
        request
            .rows
            .add(Row::new().gpu(&gpu).span(gap).text("kind", "absent").number("hours", gap.hours()))?;
    }
    Ok(request.rows)
}

/// `fleet_idle(start, end, idle_for, idle_watts)`
pub fn idle(arguments: &mut Arguments) -> Result<Question> {
    let (span, rule) = (super::span(arguments)?, idle_rule(arguments)?);
    let answer = move |mut request: Request| async move {
        let (_, idle) = idle::idle(&mut request.inventory(span.widened(rule.idle_for)).await?, rule).await?;
        for ((gpu, job), spans) in &idle {
            spans
                .within(span)
                .iter()
                .try_for_each(|part| request.rows.add(Row::new().gpu(gpu).job(job).span(part)))?;
        }
        Ok(request.rows)
    };
    Ok(Question::new(&[GPU, JOB, SPAN], answer).reading(span, &["utilisation"], &["power"]))
}

/// `fleet_hours(start, end, step)`: what each team held in each step from the start on.
pub fn hours_over_time(arguments: &mut Arguments) -> Result<Question> {
    let (span, step) = (super::span(arguments)?, super::step(arguments)?);
    super::check_steps(span, step)?;
    let columns =
        [("time", Kind::Time), ("team", Kind::Text), ("hours", Kind::Number), ("gpus", Kind::Number)];
    let answer = move |request| answer_hours(request, span, step);
    Ok(Question::new(&[&columns], answer).reading(span, &["utilisation"], &[]))
}

async fn answer_hours(mut request: Request, span: Span, step: Interval) -> Result<Rows> {
    let cards = request.holds(span).await?;
    let mut changes = BTreeMap::<_, Vec<_>>::new();
    for hold in cards.values().flat_map(|card| &card.holds) {
        let team = hold.job.as_ref().map_or("", |job| &job.team);
        changes
            .entry(team)
            .or_default()
            .extend([(hold.span.start, hold.share), (hold.span.end, -hold.share)]);
    }
    for (team, mut changes) in changes {
        tokio::task::consume_budget().await;
        changes.sort_unstable_by_key(|change| std::cmp::Reverse(change.0));
        let (mut start, mut gpus) = (span.start, 0.0);
        while start < span.end && !changes.is_empty() {
            let own = Span::new(start, start + step).within(span);
            let mut hours = gpus * own.hours();
            while let Some((time, change)) = changes.pop_if(|change| change.0 <= own.end) {
                hours += change * Span::new(time, own.end).hours();
                gpus += change;
            }
            if hours > 1e-9 {
                let row = Row::new().time("time", start).text("team", team).number("hours", hours);
                request.rows.add(row.number("gpus", hours / own.hours()))?;
            }
            start = own.end;
        }
    }
    Ok(request.rows)
}
