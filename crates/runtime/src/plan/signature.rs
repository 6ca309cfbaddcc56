//! An op's parameters, and the checks that hold for every variant.

use serde::{Deserialize, Serialize};

use super::Pattern;
use crate::{Error, MAX_RANK, Tensor};

/// One argument of a call.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Value<'a> {
    /// The parameter's default, which missing last arguments get too.
    Default,
    None,
    Tensor(Tensor<'a>),
    Int(i64),
    Float(f64),
    Bool(bool),
    Str(&'a str),
    Ints(&'a [i64]),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Signature {
    pub name: String,
    pub parameters: Vec<Parameter>,
    /// Which calls of a Python function these parameters stand for, as `_overloads.py` wrote it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overload: Option<serde_json::Value>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Parameter {
    pub name: String,
    pub kind: Kind,
    pub optional: bool,
    pub keyword_only: bool,
    pub mutated: bool,
    pub strided: bool,
    #[serde(default)]
    pub channels_last: bool,
    pub default: Option<Constant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    Tensor,
    Int,
    Float,
    Bool,
    Str,
    Ints,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Constant {
    None,
    Int(i64),
    /// Its bits, since JSON has no infinity.
    Float(i64),
    Bool(bool),
    Str(String),
    Ints(Vec<i64>),
}

impl Constant {
    pub fn value(&self) -> Value<'_> {
        match self {
            Constant::None => Value::None,
            Constant::Int(number) => Value::Int(*number),
            Constant::Float(bits) => Value::Float(f64::from_bits(*bits as u64)),
            Constant::Bool(truth) => Value::Bool(*truth),
            Constant::Str(text) => Value::Str(text),
            Constant::Ints(items) => Value::Ints(items),
        }
    }
}

impl Signature {
    /// Gives one value of the right kind for each parameter. No size is below `least_size`.
    pub fn bind<'a>(&'a self, given: &[Value<'a>], least_size: i64) -> Result<Vec<Value<'a>>, Error> {
        if given.len() > self.parameters.len() {
            let (name, wanted) = (&self.name, self.parameters.len());
            return Err(Error::Type(format!("{name} takes {wanted} arguments, but was given {}", given.len())));
        }
        let mut values = Vec::with_capacity(self.parameters.len());
        for (index, parameter) in self.parameters.iter().enumerate() {
            let about = |problem: &str| format!("{}: {} {problem}", self.name, parameter.name);
            let value = match (given.get(index), &parameter.default) {
                (None | Some(Value::Default), Some(default)) => default.value(),
                (None | Some(Value::Default), None) => return Err(Error::Type(about("is missing"))),
                (Some(value), _) => *value,
            };
            let value = values.push_mut(value);
            parameter.convert(value).map_err(|problem| Error::Type(about(&problem)))?;
            if let Value::Tensor(tensor) = value {
                check_shape(tensor, least_size).map_err(|problem| Error::Argument(about(&problem)))?;
            }
        }
        Ok(values)
    }
}

impl Parameter {
    fn convert(&self, value: &mut Value) -> Result<(), String> {
        match (self.kind, &*value) {
            (Kind::Float, &Value::Int(number)) => *value = Value::Float(number as f64),
            (Kind::Bool, &Value::Int(number @ (0 | 1))) => *value = Value::Bool(number == 1),
            (_, Value::None) if self.optional => {}
            (Kind::Tensor, Value::Tensor(_))
            | (Kind::Int, Value::Int(_))
            | (Kind::Float, Value::Float(_))
            | (Kind::Bool, Value::Bool(_))
            | (Kind::Str, Value::Str(_))
            | (Kind::Ints, Value::Ints(_)) => {}
            _ => {
                let wanted = ["a tensor", "an int", "a float", "a bool", "a string", "a list of ints"];
                return Err(format!("must be {}, not {}", wanted[self.kind as usize], Pattern::of(value)));
            }
        }
        Ok(())
    }
}

fn check_shape(tensor: &Tensor, least_size: i64) -> Result<(), String> {
    let rank = tensor.shape.len();
    if rank > MAX_RANK {
        return Err(format!("has {rank} axes, but the most is {MAX_RANK}"));
    }
    if tensor.strides.is_some_and(|strides| strides.len() != rank) {
        return Err(format!("needs a stride for each of its {rank} axes"));
    }
    match tensor.shape.iter().any(|&size| size < least_size) {
        true => Err(format!("has a negative size: {:?}", tensor.shape)),
        false => Ok(()),
    }
}
