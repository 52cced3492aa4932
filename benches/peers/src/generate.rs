//! Generated tables: TPC-H lineitem, and shapes that a cache might stumble on.

use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::Field;
use clap::ValueEnum;
use fastrand::Rng;
use serde::{Deserialize, Serialize};
use tpchgen::generators::LineItemGenerator;
use tpchgen_arrow::LineItemArrow;

const COLUMNS: usize = 16;

#[derive(Clone, Copy, ValueEnum, Serialize, Deserialize)]
pub enum Shape {
    Lineitem,
    /// Integers, floats and words, of which one row in 32 is valid
    MostlyNull,
    /// Rising integers, floats and keys
    Sorted,
    /// Integers, floats and bytes that do not compress
    Random,
    /// Prose of about 2 KB a row
    LongStrings,
    /// Lists of integers and of words, and structs
    Nested,
}

impl Shape {
    pub fn batches(self, scale: f64, chunk_rows: usize) -> Box<dyn RecordBatchReader> {
        let bytes_per_value = match self {
            Self::Lineitem => {
                let rows = LineItemArrow::new(LineItemGenerator::new(scale, 1, 1));
                return Box::new(rows.with_batch_size(chunk_rows));
            }
            Self::MostlyNull => 7,
            Self::Sorted | Self::Random => 12,
            Self::LongStrings => 2000,
            Self::Nested => 30,
        };
        let rows = (scale * 1e9) as usize / (COLUMNS * bytes_per_value);
        let mut values = Values::new();
        let mut batch = move |first: usize, count: usize| {
            let column =
                |column| (format!("c{column}"), values.column(self, column, first, count), true);
            RecordBatch::try_from_iter_with_nullable((0..COLUMNS).map(column))
        };
        let schema = batch(0, 1).expect("the columns are of one length").schema();
        let batches = (0..rows)
            .step_by(chunk_rows)
            .map(move |first| batch(first, chunk_rows.min(rows - first)));
        Box::new(RecordBatchIterator::new(batches, schema))
    }
}

struct Values {
    random: Rng,
    words: Vec<String>,
}

impl Values {
    fn new() -> Self {
        let mut random = Rng::with_seed(1);
        let word = |_| (0..random.usize(2..12)).map(|_| random.lowercase()).collect();
        Self { words: (0..5000).map(word).collect(), random }
    }

    fn column(&mut self, shape: Shape, column: usize, first: usize, count: usize) -> ArrayRef {
        fn array<A: Array + FromIterator<Option<T>> + 'static, T>(
            count: usize,
            value: impl FnMut(usize) -> Option<T>,
        ) -> ArrayRef {
            Arc::new((0..count).map(value).collect::<A>())
        }
        let Self { random, words } = self;
        // Skewed, as words are.
        let word = |random: &mut Rng| &words[(words.len() as f64).powf(random.f64()) as usize - 1];
        let mut rare = random.fork();
        let mut rare = || rare.u8(..32) == 0;
        let field =
            |name, values: &ArrayRef| Arc::new(Field::new(name, values.data_type().clone(), true));
        match (shape, column % 3) {
            (Shape::MostlyNull, 0) => {
                array::<Int64Array, _>(count, |_| rare().then(|| random.i64(0..1 << 30)))
            }
            (Shape::MostlyNull, 1) => {
                array::<Float64Array, _>(count, |_| rare().then(|| random.f64()))
            }
            (Shape::MostlyNull, _) => {
                array::<StringArray, _>(count, |_| rare().then(|| word(random)))
            }
            (Shape::Sorted, 0) => array::<Int64Array, _>(count, |row| {
                Some((first + row) as i64 * 1000 + random.i64(0..1000))
            }),
            (Shape::Sorted, 1) => {
                array::<Float64Array, _>(count, |row| Some((first + row) as f64 / 4.0))
            }
            (Shape::Sorted, _) => array::<StringArray, _>(count, |row| {
                Some(format!("key-{:012}", (first + row) / column))
            }),
            (Shape::Random, 0) => array::<Int64Array, _>(count, |_| Some(random.i64(..))),
            (Shape::Random, 1) => array::<Float64Array, _>(count, |_| Some(random.f64())),
            (Shape::Random, _) => {
                array::<BinaryArray, _>(count, |_| Some(random.u128(..).to_le_bytes()))
            }
            (Shape::Nested, 2) => {
                let id = array::<Int64Array, _>(count, |_| Some(random.i64(0..100_000)));
                let name = array::<StringArray, _>(count, |_| Some(word(random)));
                Arc::new(StructArray::from(vec![
                    (field("id", &id), id),
                    (field("name", &name), name),
                ]))
            }
            (Shape::Nested, kind) => {
                let offsets = OffsetBuffer::from_lengths((0..count).map(|_| random.usize(..8)));
                let count = offsets[count] as usize;
                let items = match kind {
                    0 => array::<Int64Array, _>(count, |_| Some(random.i64(0..1000))),
                    _ => array::<StringArray, _>(count, |_| Some(word(random))),
                };
                Arc::new(ListArray::new(field("item", &items), offsets, items, None))
            }
            (Shape::LongStrings | Shape::Lineitem, _) => array::<StringArray, _>(count, |_| {
                Some(
                    (0..random.usize(50..480))
                        .flat_map(|_| [word(random), " "])
                        .collect::<String>(),
                )
            }),
        }
    }
}
