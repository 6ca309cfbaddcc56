//! Takes a call straight to its framework's warm path, if the op has seen arguments of the same kinds.
//! `python/oarlock/_routes.py` works out each route.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyInt, PyList, PyString, PyTuple, PyType};
use pyo3::{PyTraverseError, PyVisit};
use smallvec::SmallVec;

use crate::errors::guard;
use crate::op::{Op, native};
use crate::paddle::PaddleCaller;
use crate::torch_caller::TorchCaller;

/// What one of the caller's arguments must be.
#[derive(FromPyObject)]
enum Pattern {
    /// A sequence of that class, with only ints in it.
    Ints {
        #[pyo3(item)]
        ints: Py<PyType>,
    },
    Class {
        #[pyo3(item)]
        class: Py<PyType>,
    },
    Same {
        #[pyo3(item)]
        same: Py<PyAny>,
    },
}

/// Where one of the overload's arguments comes from.
#[derive(FromPyObject)]
enum Source {
    /// The caller's, with keywords after the positional ones.
    Given(usize),
    Fixed {
        #[pyo3(item)]
        fixed: Py<PyAny>,
    },
}

#[derive(FromPyObject)]
enum Caller {
    Torch(Py<TorchCaller>),
    Paddle(Py<PaddleCaller>),
}

struct Route {
    /// For the positional arguments, and then for `keywords`.
    patterns: Vec<Pattern>,
    keywords: Vec<Py<PyString>>,
    sources: Vec<Source>,
    /// Whether the positional arguments are the overload's, just as they are.
    is_direct: bool,
    caller: Caller,
    /// `None` for the op itself, which would otherwise be freed only by the collector of cycles.
    overload: Option<Py<PyAny>>,
    native: Py<Op>,
}

#[pyclass(frozen, module = "oarlock._native")]
#[derive(Default)]
pub struct Routes(boxcar::Vec<Route>);

#[pymethods]
impl Routes {
    #[new]
    fn new() -> Routes {
        Routes::default()
    }

    fn __len__(&self) -> usize {
        self.0.count()
    }

    fn add(
        &self,
        op: &Bound<PyAny>,
        overload: Bound<PyAny>,
        caller: Caller,
        patterns: Vec<Pattern>,
        keywords: Vec<Py<PyString>>,
        sources: Vec<Source>,
    ) -> PyResult<()> {
        let is_in_place = |(place, source): (usize, &Source)| matches!(*source, Source::Given(index) if index == place);
        let is_direct =
            keywords.is_empty() && sources.len() == patterns.len() && sources.iter().enumerate().all(is_in_place);
        let native = native(&overload)?.unbind();
        let overload = (!overload.is(op)).then(|| overload.unbind());
        self.0.push(Route { patterns, keywords, sources, is_direct, caller, overload, native });
        Ok(())
    }

    /// What the op returns, or `NotImplemented` if there is no route.
    fn call<'py>(
        &self,
        op: &Bound<'py, PyAny>,
        positional: &Bound<'py, PyTuple>,
        keywords: &Bound<'py, PyDict>,
    ) -> PyResult<Bound<'py, PyAny>> {
        guard(|| {
            let py = op.py();
            let mut routes = self.0.iter().map(|(_, route)| route);
            let Some((route, arguments)) = routes.find_map(|it| Some((it, it.arguments(positional, keywords)?))) else {
                return Ok(py.NotImplemented().into_bound(py));
            };
            let (op, native) = (route.overload.as_ref().map_or(op, |it| it.bind(py)), route.native.get());
            let results = match &route.caller {
                Caller::Torch(caller) => caller.get().results(op, native, &arguments)?,
                Caller::Paddle(caller) => {
                    caller.get().try_shortcut(op, &arguments)?.cast_into::<PyList>()?.iter().collect()
                }
            };
            native.nest(results, &arguments)
        })
    }

    // An overload leads back to its op, and so may a constant.
    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        for (_, route) in &self.0 {
            visit.call(&route.overload)?;
            for pattern in &route.patterns {
                match pattern {
                    Pattern::Ints { ints: class } | Pattern::Class { class } => visit.call(class)?,
                    Pattern::Same { same } => visit.call(same)?,
                }
            }
        }
        Ok(())
    }
}

impl Route {
    /// The overload's, if the call fits.
    fn arguments<'py>(
        &self,
        positional: &Bound<'py, PyTuple>,
        keywords: &Bound<'py, PyDict>,
    ) -> Option<Bound<'py, PyTuple>> {
        let (py, count) = (positional.py(), self.patterns.len() - self.keywords.len());
        let fits = positional.len() == count
            && keywords.len() == self.keywords.len()
            && positional.iter_borrowed().zip(&self.patterns).all(|(value, pattern)| pattern.matches(&value));
        if !fits || self.is_direct {
            return fits.then(|| positional.clone());
        }
        let mut given: SmallVec<[Bound<PyAny>; 16]> = positional.iter().collect();
        // In order, since a function with `**kwargs` can see that.
        for ((key, value), (name, pattern)) in keywords.iter().zip(self.keywords.iter().zip(&self.patterns[count..])) {
            if !(pattern.matches(&value) && (key.is(name) || key.eq(name).ok()?)) {
                return None;
            }
            given.push(value);
        }
        let argument = |source: &'_ Source| match source {
            Source::Given(index) => given[*index].clone(),
            Source::Fixed { fixed } => fixed.bind(py).clone(),
        };
        PyTuple::new(py, self.sources.iter().map(argument)).ok()
    }
}

impl Pattern {
    fn matches(&self, value: &Bound<PyAny>) -> bool {
        let is_of = |class: &Py<PyType>| class.as_ptr() == value.get_type_ptr().cast();
        let is_int = |item: PyResult<Bound<PyAny>>| item.is_ok_and(|it| it.is_exact_instance_of::<PyInt>());
        match self {
            Pattern::Class { class } => is_of(class),
            Pattern::Ints { ints } => is_of(ints) && value.try_iter().is_ok_and(|mut items| items.all(is_int)),
            Pattern::Same { same } => value.is(same),
        }
    }
}
