var<workgroup> partials: array<Number, WORKGROUP_SIZE>;

// The sum or the maximum of `value` over the SPLITS invocations that share a row.
fn reduce(invocation: u32, value: Number, is_sum: bool) -> Number {
    partials[invocation] = value;
    for (var stride = SPLITS / 2; stride > 0; stride /= 2) {
        workgroupBarrier();
        if invocation % SPLITS < stride {
            let other = partials[invocation + stride];
            partials[invocation] = select(max(partials[invocation], other), add(partials[invocation], other), is_sum);
        }
    }
    workgroupBarrier();
    let result = partials[invocation / SPLITS * SPLITS];
    workgroupBarrier();
    return result;
}
