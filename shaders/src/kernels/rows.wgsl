fn reduce(invocation: u32, value: Number, is_sum: bool) -> Number {
    partials[invocation] = value;
    for (var stride = SPLITS / 2; stride > 0; stride /= 2) {
        workgroupBarrier();
        if invocation % SPLITS < stride {
            partials[invocation] = merge(partials[invocation], partials[invocation + stride], is_sum);
        }
    }
    workgroupBarrier();
    let result = partials[invocation / SPLITS * SPLITS];
    workgroupBarrier();
    return result;
}
