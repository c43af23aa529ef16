//! Shaders for devices with and without optional features, and where `f16` is allowed at all.

use std::collections::HashSet;

use nnbake_compiler::ir::{Graph, parse};
use nnbake_gpu::plan::{Features, Plan};
use nnbake_gpu::wgpu::{self, Device, Queue};
use nnbake_gpu_tests::{compile, device, options, run, runner};
use nnbake_shaders::GpuProgram;
use nnbake_test_support::{Tensors, Tolerance, evaluate};
use pollster::block_on;

use crate::samples::{BOUNDED_PRODUCTS, REDUCTIONS};
use crate::{F16_TOLERANCE, noise};

/// A device for each set of the adapter's optional features. The first has none.
pub struct Devices(Vec<(Features, (Device, Queue))>);

impl Devices {
    pub fn open() -> Option<Self> {
        let (best, _) = device()?;
        let descriptor = wgpu::InstanceDescriptor {
            flags: wgpu::InstanceFlags::empty(),
            ..wgpu::InstanceDescriptor::new_without_display_handle()
        };
        let instance = wgpu::Instance::new(descriptor.with_env());
        let mut devices = Vec::new();
        for (shader_f16, subgroups) in [(false, false), (false, true), (true, false), (true, true)]
        {
            let mut descriptor = wgpu::DeviceDescriptor::default();
            let wanted = &mut descriptor.required_features;
            wanted.set(wgpu::Features::SHADER_F16, shader_f16);
            wanted.set(wgpu::Features::SUBGROUP, subgroups);
            if best.features().contains(*wanted) {
                let adapter = block_on(instance.request_adapter(&Default::default())).unwrap();
                let device = block_on(adapter.request_device(&descriptor)).unwrap();
                devices.push((
                    Features {
                        shader_f16,
                        subgroups,
                    },
                    device,
                ));
            }
        }
        Some(Self(devices))
    }

    pub fn best(mut self) -> Self {
        Self(self.0.split_off(self.0.len() - 1))
    }

    /// Without any that would run the same shaders as an earlier one.
    pub fn for_plan(&self, plan: &Plan) -> Vec<&(Features, (Device, Queue))> {
        let mut seen = HashSet::new();
        let is_new = |(features, _): &&(Features, _)| {
            let shaders = (0..plan.shaders.len()).map(|shader| plan.wgsl(shader, *features));
            seen.insert(Vec::from_iter(shaders))
        };
        self.0.iter().filter(is_new).collect()
    }

    #[track_caller]
    fn check(&self, program: &GpuProgram, graph: &Graph, inputs: &Tensors, tolerance: Tolerance) {
        let expected = evaluate(graph, inputs);
        for (features, device) in self.for_plan(&program.plan) {
            let found = run(&mut runner(program, device), graph, inputs).unwrap();
            tolerance.check(graph, &found, &expected, &format!("{features:?}"));
        }
    }
}

fn count_variants(program: &GpuProgram, has: fn(Features) -> bool) -> usize {
    let variants = program.plan.variants.iter();
    variants.filter(|variant| has(variant.features)).count()
}

#[test]
fn reductions_agree_with_and_without_subgroups() {
    let Some(devices) = Devices::open() else {
        return;
    };
    let graph = parse(REDUCTIONS).unwrap();
    let program = compile(&graph, &options(false));
    assert_eq!(count_variants(&program, |features| features.subgroups), 6);
    assert_eq!(count_variants(&program, |features| features.shader_f16), 0);
    devices.check(&program, &graph, &noise(&graph), Tolerance::CONTRACT);
}

#[test]
fn bounded_products_multiply_in_f16_only_with_precision_loss() {
    let Some(devices) = Devices::open() else {
        return;
    };
    let graph = parse(BOUNDED_PRODUCTS).unwrap();
    let uses_f16 = |features: Features| features.shader_f16;
    assert_eq!(
        count_variants(&compile(&graph, &options(false)), uses_f16),
        0
    );
    let program = compile(&graph, &options(true));
    // The first has one with subgroups and one without.
    assert_eq!(count_variants(&program, uses_f16), 3);
    devices.check(&program, &graph, &noise(&graph), F16_TOLERANCE);
}

#[test]
fn what_can_pass_the_range_of_f16_stays_f32() {
    let Some(devices) = Devices::open() else {
        return;
    };
    // Unbounded, bounded too loosely for a tensor, too loosely for its products, and too small.
    for formula in [
        "x0 * 1e6",
        "tanh(x0) * 1e5",
        "tanh(x0) * 3e4",
        "tanh(x0) * 1e-8",
    ] {
        let text = format!(
            "%x: f32[4,4] = input
            %a: f32[4,4] = map %x {{ {formula} }}
            %w: f32[2,4] = const values=[1,2,3,4,-4,3,-2,1]
            %b: f32[2] = const values=[0,0]
            %product: f32[4,2] = matmul %a, %w, %b
            %turned: f32[4,4] = view %a strides=[1,4]
            output %product\noutput %turned"
        );
        let graph = parse(&text).unwrap();
        let program = compile(&graph, &options(true));
        assert!(program.plan.variants.is_empty(), "{formula}");
        let is_stored_as_f16 = program.plan.shaders[0].contains("pack_f16");
        assert_eq!(is_stored_as_f16, formula.ends_with("3e4"), "{formula}");
        devices.check(&program, &graph, &noise(&graph), F16_TOLERANCE);
    }
}

#[test]
fn a_tensor_of_f16_keeps_nan() {
    let Some(devices) = Devices::open() else {
        return;
    };
    let text = "%x: f32[2,4] = input
        %a: f32[2,4] = map %x { clamp(x0, 0, 6) }
        %turned: f32[4,2] = view %a strides=[1,4]
        %reversed: f32[8] = view %a offset=7 strides=[-1]
        output %turned\noutput %reversed";
    let graph = parse(text).unwrap();
    let program = compile(&graph, &options(true));
    assert!(program.plan.shaders[0].contains("pack_f16"));
    let (nan, infinity) = (f32::NAN, f32::INFINITY);
    let x = [nan, 1.0, infinity, nan, -infinity, nan, nan, 2.0];
    let inputs = vec![bytemuck::cast_slice(&x).to_vec()];
    devices.check(&program, &graph, &inputs, F16_TOLERANCE);
}
