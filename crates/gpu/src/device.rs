//! The GPUs of this process. Each is opened on first use, and stays open.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError, RwLock};

use crate::driver::{self, Driver};
use crate::error::Result;
use crate::library::Finally;
use crate::{Error, Handle, Target, Vendor, Version};

/// How much freed memory a device's pool keeps. The default pool keeps none past a synchronisation, which makes the
/// next call map it again, and is the host's to configure.
const KEPT_BYTES: u64 = 256 << 20;

pub struct Gpu {
    pub vendor: Vendor,
    pub index: i32,
    pub name: String,
    pub target: Target,
    pub processors: u32,
    pub shared_bytes: u32,
    pub driver_version: Version,
    pub(crate) driver: &'static dyn Driver,
    pub(crate) context: Handle,
    pub(crate) pool: Option<Handle>,
    /// The function of each image that has been loaded. Queued work and captured graphs may need it at any later time,
    /// so none is unloaded, and an image that is opened again is found here.
    pub(crate) functions: Mutex<HashMap<Box<[u8]>, Handle>>,
}

impl Gpu {
    pub fn count(vendor: Vendor) -> Result<u32> {
        driver::of(vendor).count()
    }

    pub fn get(vendor: Vendor, index: i32) -> Result<&'static Gpu> {
        static OPEN: RwLock<Vec<&Gpu>> = RwLock::new(Vec::new());
        let find = |open: &[&'static Gpu]| open.iter().copied().find(|gpu| gpu.vendor == vendor && gpu.index == index);
        if let Some(gpu) = find(&OPEN.read().unwrap_or_else(PoisonError::into_inner)) {
            return Ok(gpu);
        }
        let mut open = OPEN.write().unwrap_or_else(PoisonError::into_inner);
        if let Some(gpu) = find(&open) {
            return Ok(gpu);
        }
        let gpu = Box::leak(Box::new(Gpu::open(vendor, index)?));
        open.push(gpu);
        Ok(gpu)
    }

    fn open(vendor: Vendor, index: i32) -> Result<Gpu> {
        let driver = driver::of(vendor);
        let count = driver.count()?;
        if !u32::try_from(index).is_ok_and(|index| index < count) {
            return Err(Error::NoDevice(format!("there is no {vendor} GPU number {index}: the driver finds {count}")));
        }
        let driver_version = driver.version()?;
        let device = driver.open(index)?;
        let before = driver.switch(device.context)?;
        let _restore = Finally(|| driver.switch(before).map(drop));
        let pool = device.has_pools.then(|| beside_capture(driver, || driver.create_pool(index, KEPT_BYTES)));
        Ok(Gpu {
            vendor,
            index,
            name: device.name,
            target: device.target,
            processors: device.processors,
            shared_bytes: device.shared_bytes,
            driver_version,
            driver,
            context: device.context,
            pool: pool.transpose()?,
            functions: Mutex::default(),
        })
    }
}

/// Runs work that belongs to no graph. By default it would spoil a capture that any thread has under way.
pub(crate) fn beside_capture<T>(driver: &dyn Driver, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let before = driver.exchange_capture_mode(None)?;
    let _restore = Finally(|| driver.exchange_capture_mode(Some(before)).map(drop));
    work()
}
