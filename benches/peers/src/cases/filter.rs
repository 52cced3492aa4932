//! A predicate and a selection on compressed chunks, on one thread, beside liquid-cache's and beside
//! decoding first. The contenders take turns in one process, since they hold little.

use std::collections::BTreeMap;
use std::hint::black_box;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Scalar};
use arrow::compute::kernels::cmp;
use arrow::compute::{cast, filter, sort_to_indices};
use arrow::datatypes::{DataType, Decimal128Type, Float32Type, Float64Type, Int64Type};
use colcache::{Literal, Predicate};
use fastrand::Rng;

use super::median;
use crate::contenders::codings::{Coding, Colcache};
use crate::contenders::liquid::Transcoder;
use crate::job::{self, Figures};
use crate::table::Table;
use crate::{Options, chunk};

const PERCENTS: [f64; 3] = [0.1, 10.0, 90.0];
const MAX_CHUNKS: usize = 48;
const ROUNDS: usize = 5;
const CONTENDERS: [&str; 3] = ["colcache", "liquid-cache", "decode-first"];

/// For each variant, the contenders' nanoseconds for a row of each of its columns.
type Times = BTreeMap<String, Vec<[f64; 3]>>;

pub fn run(options: &Options, scratch: &Path) -> Result<()> {
    Table::prepare(options, scratch)?;
    let mut times = Times::new();
    for (turn, &strings) in options.strings.iter().enumerate() {
        let table = &Table::open(scratch, strings)?;
        let (ours, theirs) = (Colcache::new()?, Transcoder::new(table)?);
        for column in 0..table.columns {
            if turn == 0 || table.decode(column)?.data_type().is_string() {
                time_column(table, column, &ours, &theirs, options.seed, &mut times)?;
            }
        }
    }
    let mean = |values: Vec<f64>| {
        (values.iter().map(|value| value.ln()).sum::<f64>() / values.len() as f64).exp()
    };
    let mut gains = [Vec::new(), Vec::new()];
    for (variant, columns) in &times {
        let nanos =
            [0, 1, 2].map(|contender| mean(columns.iter().map(|times| times[contender]).collect()));
        for (contender, nanos) in CONTENDERS.into_iter().zip(nanos) {
            let mut figures = Figures::default();
            figures.add("ns_per_row", nanos);
            job::print(options, contender, variant, &figures)?;
        }
        gains.iter_mut().zip(&nanos[1..]).for_each(|(gains, other)| gains.push(other / nanos[0]));
    }
    let mut figures = Figures::default();
    figures.add(
        "least_speed_over_decode_first",
        gains[1].iter().copied().fold(f64::INFINITY, f64::min),
    );
    let [over_liquid, over_decoding] = gains.map(mean);
    figures.add("speed_over_liquid", over_liquid);
    figures.add("speed_over_decode_first", over_decoding);
    job::print(options, CONTENDERS[0], "mean", &figures)
}

fn time_column(
    table: &Table,
    column: usize,
    ours: &Colcache,
    theirs: &Transcoder,
    seed: u64,
    times: &mut Times,
) -> Result<()> {
    let first = table.decode(column)?;
    let ids = (column..table.chunk_count()).step_by(table.columns).take(MAX_CHUNKS);
    let encode = |id| {
        let array = table.decode(id)?;
        Ok((array.len(), ours.encode(id, array)?, theirs.encode(id, &theirs.load(id)?)))
    };
    let chunks = ids.map(encode).collect::<Result<Vec<_>>>()?;
    let rows: usize = chunks.iter().map(|chunk| chunk.0).sum();
    let mut record = |operation: &str,
                      percent: f64,
                      turns: [&dyn Fn(usize, bool) -> Result<u64>; 3]| {
        let mut nanos = [const { Vec::new() }; 3];
        let all = |turn: &dyn Fn(usize, bool) -> Result<u64>, check| {
            (0..chunks.len()).map(|at| turn(at, check)).collect::<Result<Vec<_>>>()
        };
        for (turn, contender) in turns.into_iter().zip(CONTENDERS) {
            ensure!(
                all(turn, true)? == all(turns[2], true)?,
                "{contender} gave a wrong {operation} of column {column}"
            );
        }
        for (turn, contender) in turns.into_iter().zip(0..3).cycle().take(3 * ROUNDS) {
            let start = Instant::now();
            black_box(all(turn, false)?);
            nanos[contender].push(start.elapsed().as_nanos() as f64 / rows as f64);
        }
        let data_type = first.data_type().to_string();
        let name = data_type.split('(').next().unwrap_or_default();
        times.entry(format!("{operation}/{name}/{percent}%")).or_default().push(nanos.map(median));
        Ok(())
    };

    for percent in PERCENTS {
        let mut random = Rng::with_seed(seed);
        let masks: Vec<Vec<bool>> = chunks
            .iter()
            .map(|chunk| (0..chunk.0).map(|_| random.f64() * 100.0 < percent).collect())
            .collect();
        let our_masks: Vec<_> = masks.iter().cloned().map(BooleanArray::from).collect();
        let their_masks: Vec<_> = masks.into_iter().map(Into::into).collect();
        let sum = |array: ArrayRef, check| {
            if check { chunk::sum(&array) } else { black_box(array).len() as u64 }
        };
        record(
            "select",
            percent,
            [
                &|at, check| Ok(sum(chunks[at].1.select(&our_masks[at])?, check)),
                &|at, check| Transcoder::select(&chunks[at].2, &their_masks[at], check),
                &|at, check| Ok(sum(filter(&chunks[at].1.to_arrow()?, &our_masks[at])?, check)),
            ],
        )?;

        // The bound is the first chunk's value at that rank, so a column of few values passes more.
        let Ok(order) = sort_to_indices(&first, None, None) else { continue };
        let valid = first.len() - first.null_count();
        let Some(&row) =
            order.values().get(first.null_count() + (valid as f64 * percent / 100.0) as usize)
        else {
            continue;
        };
        let bound = first.slice(row as usize, 1);
        let Some((literal, their_predicate)) =
            literal(&bound)?.zip(theirs.at_most(column, row as usize)?)
        else {
            continue;
        };
        let (predicate, bound) = (Predicate::lt_eq(literal), Scalar::new(bound));
        record(
            "filter",
            percent,
            [
                &|at, _| Ok(chunks[at].1.filter(&predicate)?.true_count() as u64),
                &|at, _| Transcoder::count(&chunks[at].2, &their_predicate),
                &|at, _| Ok(cmp::lt_eq(&chunks[at].1.to_arrow()?, &bound)?.true_count() as u64),
            ],
        )?;
    }
    Ok(())
}

fn literal(one: &ArrayRef) -> Result<Option<Literal>> {
    Ok(Some(match one.data_type() {
        DataType::Float32 => one.as_primitive::<Float32Type>().value(0).into(),
        DataType::Float64 => one.as_primitive::<Float64Type>().value(0).into(),
        DataType::Decimal128(..) => one.as_primitive::<Decimal128Type>().value(0).into(),
        DataType::Utf8 => one.as_string::<i32>().value(0).into(),
        DataType::Utf8View => one.as_string_view().value(0).into(),
        other if other.is_integer() || other.is_temporal() => {
            cast(one, &DataType::Int64)?.as_primitive::<Int64Type>().value(0).into()
        }
        _ => return Ok(None),
    }))
}
