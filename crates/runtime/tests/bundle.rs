//! A bundle, used from Rust.

use oarlock_runtime::{Bundle, DType, Error, Output, Tensor, Value};

#[test]
fn an_op_runs_and_refuses() -> Result<(), Error> {
    let bundle = Bundle::open(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/stored/format-1.oar"))?;
    let row_sum = bundle.op(Some("row_sum"))?;
    let x: Vec<f32> = (0..12u8).map(f32::from).collect();

    let call = row_sum.prepare(&[Value::Tensor(Tensor::new(x.as_ptr(), DType::Float32, &[2, 6]))])?;
    assert_eq!(call.outputs(), [Output::New(DType::Float32, vec![2])]);
    let mut sums = [0f32; 2];
    // SAFETY: both tensors have the elements that their shapes say, and the bundle is ours.
    unsafe { call.run(&[Some(Tensor::new(sums.as_mut_ptr(), DType::Float32, &[2]))], 0)? };
    assert_eq!(sums, [15.0, 51.0]);

    let narrow = row_sum.infer(&[Value::Tensor(Tensor::new(x.as_ptr(), DType::Float32, &[6, 2]))]);
    assert!(matches!(narrow, Err(Error::NotCovered(message)) if message.contains("x.shape[1] is 2")));
    Ok(())
}
