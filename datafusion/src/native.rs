//! The conditions that colcache can evaluate on a compressed chunk.

use std::sync::Arc;

use colcache::{ColumnBuffer, Literal, Predicate};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{
    self as expr, BinaryExpr, Column, InListExpr, IsNotNullExpr, IsNullExpr, LikeExpr, NotExpr,
};
use datafusion::scalar::ScalarValue;

/// It never fails on a value. Nothing is negated above a test, so a null can count as false.
pub(crate) enum Native {
    Test(usize, Predicate),
    And(Box<[Self; 2]>),
    Or(Box<[Self; 2]>),
}

impl Native {
    pub(crate) fn of(expr: &Arc<dyn PhysicalExpr>, schema: &Schema) -> Option<Self> {
        if let Some(binary) = expr.downcast_ref::<BinaryExpr>() {
            let both = || {
                Some(Box::new([
                    Self::of(binary.left(), schema)?,
                    Self::of(binary.right(), schema)?,
                ]))
            };
            return match *binary.op() {
                Operator::And => both().map(Self::And),
                Operator::Or => both().map(Self::Or),
                op => comparison(binary.left(), op, binary.right(), schema)
                    .or_else(|| comparison(binary.right(), op.swap()?, binary.left(), schema)),
            };
        }
        let is_flag = |expr| column(expr, schema).is_some_and(|(_, of)| *of == DataType::Boolean);
        let (tested, predicate, negated) = if is_flag(expr) {
            (expr, Predicate::eq(true), false)
        } else if let Some(test) = expr.downcast_ref::<NotExpr>().filter(|not| is_flag(not.arg())) {
            (test.arg(), Predicate::eq(true), true)
        } else if let Some(test) = expr.downcast_ref::<IsNullExpr>() {
            (test.arg(), Predicate::is_null(), false)
        } else if let Some(test) = expr.downcast_ref::<IsNotNullExpr>() {
            (test.arg(), Predicate::is_null(), true)
        } else if let Some(test) = expr.downcast_ref::<InListExpr>() {
            let data_type = column(test.expr(), schema)?.1;
            let members = test
                .list()
                .iter()
                .map(|member| constant(member, data_type).and_then(literal))
                .collect::<Option<Vec<_>>>()?;
            (test.expr(), Predicate::is_in(members), test.negated())
        } else {
            let test = expr.downcast_ref::<LikeExpr>().filter(|test| !test.case_insensitive())?;
            let pattern =
                test.pattern().downcast_ref::<expr::Literal>()?.value().try_as_str()??;
            column(test.expr(), schema).filter(|(_, data_type)| match data_type {
                DataType::Dictionary(_, values) => values.is_string(),
                other => other.is_string(),
            })?;
            (test.expr(), like(pattern)?, test.negated())
        };
        Some(Self::Test(column(tested, schema)?.0, if negated { !predicate } else { predicate }))
    }

    /// The rows for which it is true. `buffer` must have every column that it tests.
    pub(crate) fn evaluate<'a>(
        &self,
        buffer: &impl Fn(usize) -> &'a ColumnBuffer,
    ) -> colcache::Result<BooleanBuffer> {
        Ok(match self {
            Self::Test(column, predicate) => {
                match buffer(*column).filter(predicate)?.into_parts() {
                    (values, Some(known)) => &values & known.inner(),
                    (values, None) => values,
                }
            }
            Self::And(both) => match both[0].evaluate(buffer)? {
                none if none.count_set_bits() == 0 => none,
                some => &some & &both[1].evaluate(buffer)?,
            },
            Self::Or(both) => &both[0].evaluate(buffer)? | &both[1].evaluate(buffer)?,
        })
    }
}

fn column<'a>(expr: &Arc<dyn PhysicalExpr>, schema: &'a Schema) -> Option<(usize, &'a DataType)> {
    let index = expr.downcast_ref::<Column>()?.index();
    Some((index, schema.field(index).data_type()))
}

fn comparison(
    left: &Arc<dyn PhysicalExpr>,
    op: Operator,
    right: &Arc<dyn PhysicalExpr>,
    schema: &Schema,
) -> Option<Native> {
    let (index, data_type) = column(left, schema)?;
    let value = constant(right, data_type)?;
    // The least and the greatest stored value that SQL takes to be equal to it.
    let (least, greatest): (Literal, Literal) = match value {
        ScalarValue::Float32(Some(0.0)) | ScalarValue::Float64(Some(0.0)) => {
            ((-0.0).into(), 0.0.into())
        }
        _ => literal(value).map(|only| (only.clone(), only))?,
    };
    let equal = || literal(value).map_or_else(|| Predicate::range(-0.0..=0.0), Predicate::eq);
    let predicate = match op {
        Operator::Eq => equal(),
        Operator::NotEq => !equal(),
        Operator::Lt => Predicate::lt(least),
        Operator::LtEq => Predicate::lt_eq(greatest),
        Operator::Gt => Predicate::gt(greatest),
        Operator::GtEq => Predicate::gt_eq(least),
        _ => return None,
    };
    Some(Native::Test(index, predicate))
}

/// A constant of exactly the column's type.
fn constant<'a>(expr: &'a Arc<dyn PhysicalExpr>, data_type: &DataType) -> Option<&'a ScalarValue> {
    Some(expr.downcast_ref::<expr::Literal>()?.value())
        .filter(|value| value.data_type() == *data_type)
}

/// There is none for a null, nor for a float's zero, which to SQL is two of Arrow's values.
fn literal(value: &ScalarValue) -> Option<Literal> {
    use ScalarValue::*;
    Some(match value {
        Dictionary(_, value) => literal(value)?,
        &Boolean(Some(value)) => value.into(),
        &Float32(Some(value)) if value != 0.0 => value.into(),
        &Float64(Some(value)) if value != 0.0 => value.into(),
        &Int8(Some(value)) => value.into(),
        &Int16(Some(value)) => value.into(),
        &(Int32(Some(value))
        | Date32(Some(value))
        | Time32Second(Some(value))
        | Time32Millisecond(Some(value))
        | Decimal32(Some(value), ..)) => value.into(),
        &(Int64(Some(value))
        | Date64(Some(value))
        | Decimal64(Some(value), ..)
        | Time64Microsecond(Some(value))
        | Time64Nanosecond(Some(value))
        | DurationSecond(Some(value))
        | DurationMillisecond(Some(value))
        | DurationMicrosecond(Some(value))
        | DurationNanosecond(Some(value))
        | TimestampSecond(Some(value), _)
        | TimestampMillisecond(Some(value), _)
        | TimestampMicrosecond(Some(value), _)
        | TimestampNanosecond(Some(value), _)) => value.into(),
        &UInt8(Some(value)) => value.into(),
        &UInt16(Some(value)) => value.into(),
        &UInt32(Some(value)) => value.into(),
        &UInt64(Some(value)) => value.into(),
        &Decimal128(Some(value), ..) => value.into(),
        Utf8(Some(text)) | LargeUtf8(Some(text)) | Utf8View(Some(text)) => text.as_str().into(),
        Binary(Some(bytes)) | LargeBinary(Some(bytes)) | BinaryView(Some(bytes)) => {
            bytes.as_slice().into()
        }
        _ => return None,
    })
}

fn like(pattern: &str) -> Option<Predicate> {
    let plain = |text: &&str| !text.contains(['%', '_', '\\']);
    let start = pattern.strip_suffix('%')?;
    match start.strip_prefix('%') {
        Some(part) => Some(part).filter(plain).map(Predicate::contains),
        None => Some(start).filter(plain).map(Predicate::starts_with),
    }
}
