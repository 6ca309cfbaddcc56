//! An op: its variants, and the choice among them.

mod builds;
mod call;
mod copy;
mod launch;
mod marks;
mod parameters;
mod placement;
mod steps;
mod store;
mod structure;
mod tuning;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError};

use oarlock_abi::{Level, Watch};

use builds::Builds;
pub use builds::{Assumptions, Build};
pub use call::Call;
use placement::Placement;
pub(crate) use placement::TracedTargets;
use store::Store;
pub use structure::Nesting;
use tuning::Choices;

use crate::device::Description;
use crate::plan::{self, Context, Kind, Numbers, Plan, Returned, Signature, Verdict};
use crate::{DType, DeviceId, Error, Tensor, Value};

/// Where an op's plans and code come from: a bundle, or a tracer and compiler. No lock is held while it is asked.
pub trait Source: Send + Sync {
    /// The JSON of a new plan that fits these arguments, or `None` if there can be none.
    fn trace(&self, arguments: &[Value], context: &Context) -> Result<Option<String>, Error>;

    /// Whether other sizes could give results of other formulas, for a plan that does not say.
    fn results_vary(&self, _arguments: &[Value], _context: &Context) -> Result<bool, Error> {
        Ok(true)
    }

    /// Numbers the values of all that plans depend on besides their arguments. A plan holds in one state only.
    fn state(&self) -> Result<u64, Error> {
        Ok(0)
    }

    /// Code for the device that assumes no more than `facts`. [`Error::NotCovered`] means that there is none.
    fn build(&self, kernel: &str, device: &Description, facts: Assumptions, watch: Watch) -> Result<Build, Error>;

    /// Which builds a call should run.
    fn watch(&self) -> Result<Watch, Error>;
}

/// Any number of threads may call an op at once. A warm call takes no lock.
pub struct Op {
    pub(crate) signature: Signature,
    source: Arc<dyn Source>,
    /// Those of a bundle. With none, plans are traced on demand or hold for every target.
    targets: TracedTargets,
    placements: boxcar::Vec<Placement>,
    variants: boxcar::Vec<Variant>,
    last_variant: AtomicUsize,
    has_structure: AtomicBool,
    shared: Mutex<Shared>,
    /// Of the kernel that makes strided copies on a GPU.
    copier: Builds,
    store: Store,
    level: Level,
}

/// What variants with the same kernels have in common, by id.
#[derive(Default)]
struct Shared {
    builds: HashMap<String, Arc<Builds>>,
    choices: HashMap<String, Arc<Choices>>,
}

struct Variant {
    plan: Plan,
    /// One for each launch of the plan.
    launches: Vec<Launchable>,
    /// For a caller that takes transposed results as they are, if there are any.
    without_transposing: Option<Box<Variant>>,
}

impl Variant {
    fn in_formats(&self, keeps_formats: bool) -> &Variant {
        self.without_transposing.as_deref().filter(|_| keeps_formats).unwrap_or(self)
    }
}

struct Launchable {
    /// One for each config.
    builds: Vec<Arc<Builds>>,
    choices: Arc<Choices>,
}

/// One item of what an op returns.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Output<Shape = Vec<i64>> {
    None,
    /// That in-place argument itself.
    Argument(usize),
    /// A row-major tensor, which the caller brings. A size that is not known yet is -1.
    New(DType, Shape),
}

impl Op {
    /// An op with no variant yet. `signature` is JSON, and `tuning` the file for its tuning results.
    #[doc(hidden)]
    pub fn traced(signature: &str, source: Arc<dyn Source>, tuning: Option<PathBuf>) -> Result<Op, Error> {
        let signature = serde_json::from_str(signature).map_err(|error| Error::Internal(error.to_string()))?;
        Op::new(signature, source, TracedTargets::new(), tuning)
    }

    pub(crate) fn new(
        signature: Signature,
        source: Arc<dyn Source>,
        targets: TracedTargets,
        tuning: Option<PathBuf>,
    ) -> Result<Op, Error> {
        Ok(Op {
            signature,
            source,
            targets,
            placements: boxcar::Vec::new(),
            variants: boxcar::Vec::new(),
            last_variant: AtomicUsize::new(0),
            has_structure: AtomicBool::new(false),
            shared: Mutex::default(),
            copier: Builds::default(),
            store: Store::new(tuning)?,
            level: crate::selected_level()?,
        })
    }

    pub fn name(&self) -> &str {
        &self.signature.name
    }

    /// Each one's name, whether it is a tensor, and whether it is written in place.
    #[doc(hidden)]
    pub fn parameters(&self) -> impl Iterator<Item = (&str, bool, bool)> {
        self.signature.parameters.iter().map(|it| (&*it.name, it.kind == Kind::Tensor, it.mutated))
    }

    /// Says what a call would return. No data is read, and a size of -1 stands for one that is not known yet.
    pub fn infer(&self, arguments: &[Value]) -> Result<Vec<Output>, Error> {
        let values = self.signature.bind(arguments, -1)?;
        let mut context = self.any_context(device_of(&values))?;
        let (variant, numbers, verdict) = self.choose(&values, &mut context)?;
        let mut outputs: Vec<Output> = outputs(&variant.plan, &numbers).collect();
        for (result, output) in variant.plan.results.iter().zip(&outputs) {
            if let (Returned::Buffer(_, sizes), Output::New(_, shape)) = (result, output)
                && sizes.iter().any(|&size| numbers.is_negative(size))
            {
                return Err(Error::Argument(format!("{}: no tensor can have the shape {shape:?}", self.name())));
            }
        }
        if verdict == Verdict::MayFit && self.results_vary(&variant.plan, &values, &context)? {
            for output in &mut outputs {
                if let Output::New(_, shape) = output {
                    shape.fill(-1);
                }
            }
        }
        self.leave_nesting(&variant.plan, &numbers, verdict);
        Ok(outputs)
    }

    /// Checks the arguments and picks the variant, so that the caller can learn which tensors to bring.
    pub fn prepare<'a>(&'a self, arguments: &[Value<'a>]) -> Result<Call<'a>, Error> {
        self.prepare_in_formats(arguments, false)
    }

    /// With `keeps_formats`, an op may take channels-last tensors, and return ones with other [`Call::strides`].
    #[doc(hidden)]
    pub fn prepare_in_formats<'a>(&'a self, arguments: &[Value<'a>], keeps_formats: bool) -> Result<Call<'a>, Error> {
        let values = self.signature.bind(arguments, 0)?;
        let placement = self.placement(device_of(&values))?;
        let mut context = self.context(placement)?;
        context.channels_last = if keeps_formats { self.channels_last(&values) } else { 0 };
        let (variant, numbers, verdict) = self.choose(&values, &mut context)?;
        self.leave_nesting(&variant.plan, &numbers, verdict);
        Call::new(self, variant.in_formats(keeps_formats), values, numbers, placement, &context)
    }

    /// [`Op::prepare`], then [`Call::run`].
    ///
    /// # Safety
    /// As for [`Call::run`].
    pub unsafe fn call(&self, arguments: &[Value], outputs: &[Option<Tensor>], stream: u64) -> Result<(), Error> {
        // SAFETY: the contracts are the same.
        unsafe { self.prepare(arguments)?.run(outputs, stream) }
    }

    /// The JSON of the plan that a call which keeps formats would use. Sizes may be unknown, as for [`Op::infer`].
    #[doc(hidden)]
    pub fn plan(&self, arguments: &[Value]) -> Result<String, Error> {
        let values = self.signature.bind(arguments, -1)?;
        let mut context =
            Context { channels_last: self.channels_last(&values), ..self.any_context(device_of(&values))? };
        let plan = &self.choose(&values, &mut context)?.0.plan;
        let mut plan = Plan { results_vary: Some(self.results_vary(plan, &values, &context)?), ..plan.clone() };
        plan.fix_device(&context);
        serde_json::to_string(&plan).map_err(|error| Error::Internal(error.to_string()))
    }

    fn results_vary(&self, plan: &Plan, values: &[Value], context: &Context) -> Result<bool, Error> {
        plan.results_vary.map_or_else(|| self.source.results_vary(values, context), Ok)
    }

    /// A bit for each argument that the op can take in the channels-last order that it has.
    fn channels_last(&self, values: &[Value]) -> u64 {
        let arguments = self.signature.parameters.iter().zip(values).take(64).enumerate();
        let bits = arguments.map(|(index, (parameter, value))| match value {
            Value::Tensor(it) if parameter.channels_last && it.is_channels_last() && it.is_aligned() => 1 << index,
            _ => 0,
        });
        bits.sum()
    }

    /// Gives up the context's channels-last arguments if a bundle has no variant for them. They are then copied.
    fn choose(&self, values: &[Value], context: &mut Context) -> Result<(&Variant, Numbers, Verdict), Error> {
        let mut numbers = Numbers::default();
        let state = self.source.state()?;
        let mut attempt = |index: usize, state: u64| {
            let variant =
                self.variants.get(index).filter(|it| it.plan.state == state && it.plan.is_for(context.target));
            let Some(variant) = variant else { return Ok(None) };
            let verdict = variant.plan.evaluate(&self.signature, values, context, &mut numbers)?;
            Ok::<_, Error>(matches!(verdict, Verdict::Fits | Verdict::MayFit).then_some((variant, verdict)))
        };
        let last = self.last_variant.load(Relaxed);
        if let Some((variant, verdict)) = attempt(last, state)? {
            return Ok((variant, numbers, verdict));
        }
        for (index, _) in self.variants.iter().filter(|&(index, _)| index != last) {
            if let Some((variant, verdict)) = attempt(index, state)? {
                self.last_variant.store(index, Relaxed);
                return Ok((variant, numbers, verdict));
            }
        }
        let Some(plan) = self.source.trace(values, context)? else {
            if std::mem::take(&mut context.channels_last) != 0 {
                return self.choose(values, context);
            }
            let plans = self.variants.iter().map(|(_, variant)| &variant.plan);
            let plans: Vec<&Plan> = plans.filter(|plan| plan.is_for(context.target)).collect();
            return Err(plan::not_covered(&plans, &self.signature, values, context));
        };
        let plan: Plan = serde_json::from_str(&plan).map_err(|error| Error::Internal(error.to_string()))?;
        let state = plan.state;
        match attempt(self.add(plan).map_err(Error::Internal)?, state)? {
            Some((variant, verdict)) => Ok((variant, numbers, verdict)),
            None => {
                Err(Error::Internal(format!("a new plan of {} does not fit the call it was made for", self.name())))
            }
        }
    }

    /// Returns the variant's index.
    pub(crate) fn add(&self, plan: Plan) -> Result<usize, String> {
        let mut variant = self.variant(plan)?;
        if !variant.plan.transposed.is_empty() {
            variant.without_transposing = Some(Box::new(self.variant(variant.plan.without_transposing()?)?));
        }
        self.has_structure.fetch_or(variant.plan.structure.is_some(), Relaxed);
        Ok(self.variants.push(variant))
    }

    fn variant(&self, plan: Plan) -> Result<Variant, String> {
        plan.validate(&self.signature)?;
        let mut shared = self.shared.lock().unwrap_or_else(PoisonError::into_inner);
        let Shared { builds, choices } = &mut *shared;
        let launches = plan.launches().map(|launch| Launchable {
            builds: launch
                .configs
                .iter()
                .map(|config| builds.entry(config.kernel.clone()).or_default().clone())
                .collect(),
            choices: choices.entry(launch.id.clone()).or_default().clone(),
        });
        Ok(Variant { launches: launches.collect(), plan, without_transposing: None })
    }
}

/// That of the first tensor.
fn device_of(values: &[Value]) -> DeviceId {
    let mut devices =
        values.iter().filter_map(|value| if let Value::Tensor(it) = value { Some(it.device) } else { None });
    devices.next().unwrap_or_default()
}

fn outputs<Shape: FromIterator<i64>>(plan: &Plan, numbers: &Numbers) -> impl Iterator<Item = Output<Shape>> {
    plan.results.iter().map(|result| match *result {
        Returned::None => Output::None,
        Returned::Argument(index) => Output::Argument(index),
        Returned::Buffer(index, ref shape) => {
            Output::New(plan.buffers[index].dtype, shape.iter().map(|&size| numbers.get(size)).collect())
        }
    })
}
