//! The functions of CUDA's libdevice, which arrive as `tt.extern_elementwise`.

use oarlock_ir::{Builder, MathFn, Pointwise, Type, Value};

/// `None` if the symbol is unknown. The operands have the result's shape.
pub fn call(b: &mut Builder, symbol: &str, operands: &[Value], result: Type) -> Option<Value> {
    let name = symbol.strip_prefix("__nv_")?;
    let function = MathFn::from_name(name).or_else(|| MathFn::from_name(name.strip_suffix('f')?))?;
    Some(b.op(Pointwise::Math(function), operands, result))
}
