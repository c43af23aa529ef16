fn reduce(invocation: u32, value: Number, is_sum: bool) -> Number {
    var result = value;
    for (var distance = 1u; distance < min(span, SPLITS); distance *= 2) {
        result = merge(result, subgroupShuffleXor(result, distance), is_sum);
    }
    partials[invocation] = result;
    next_part[invocation] = span;
    workgroupBarrier();
    let first = invocation / SPLITS * SPLITS;
    result = partials[first];
    for (var split = next_part[first]; split < SPLITS; split += next_part[first + split]) {
        result = merge(result, partials[first + split], is_sum);
    }
    workgroupBarrier();
    return result;
}
