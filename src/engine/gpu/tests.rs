use std::sync::mpsc;
use std::time::Duration;

use strehl_hw::{Camera, Progress};

use super::*;
use crate::config::{Config, Origin, PciAddress, Precision, Preset};
use crate::engine::cpu;
use crate::rig::{nominal_formats, seeded_plan};
use crate::testing::{RandomRig, made_up_card, projector, random, show, sole_use_of_gpu};

fn card(capability: usize, multiprocessors: usize, shared_kb: usize) -> Card {
    Card { capability, multiprocessors, shared_bytes: shared_kb << 10, ..made_up_card() }
}

#[test]
fn an_unfit_card_is_refused_with_the_cause_and_a_remedy() {
    let fit = card(70, 80, 96);
    assert_eq!((fit.check(), fit.check_room(1 << 30, 1 << 30)), (Ok(()), Ok(())));
    for (refused, cause) in [
        (card(61, 28, 48).check(), "compute capability 6.1"),
        (Card { watchdog: true, ..fit.clone() }.check(), "watchdog"),
        (fit.check_room(2_000_000_000, 1 << 30), "needs 2000 MB"),
    ] {
        let error = refused.unwrap_err();
        assert!(error.message.contains(cause) && error.help.is_some(), "{error}");
        assert!(error.message.contains("H100 at PCI 0000:41:00.0"), "{error}");
    }
}

#[test]
fn a_card_is_picked_by_its_number_or_its_address_and_a_wrong_choice_lists_them_all() {
    let lower = PciAddress { domain: 0, bus: 0x17, device: 0 };
    let cards =
        [made_up_card(), Card { name: "T400".into(), number: 1, pci_address: lower, ..made_up_card() }];
    let pick = |choice| Card::pick(&cards, choice).map(|card| card.name);
    assert_eq!(pick(GpuChoice::Number(0)).unwrap(), "H100");
    assert_eq!(pick(GpuChoice::Address(lower)).unwrap(), "T400");
    assert_eq!(
        pick(GpuChoice::Number(2)).unwrap_err().message,
        "loop.gpu is 2, and CUDA has no such GPU: 0 is H100 at PCI 0000:41:00.0, 1 is T400 at PCI 0000:17:00.0"
    );
}

#[test]
fn a_card_is_seen_on_the_bus_without_its_driver() {
    let bus = tempfile::tempdir().unwrap();
    // They are another maker's display, NVIDIA's sound device, and an H100.
    let devices = [("0x1a03", "0x030000"), ("0x10de", "0x040300"), ("0x10de", "0x030200")];
    let seen = devices.map(|(vendor, class)| {
        let device = bus.path().join(class);
        std::fs::create_dir(&device).unwrap();
        std::fs::write(device.join("vendor"), format!("{vendor}\n")).unwrap();
        std::fs::write(device.join("class"), format!("{class}\n")).unwrap();
        card::is_on_the_bus(bus.path())
    });
    assert_eq!(seen, [false, false, true]);
}

#[test]
fn every_layout_covers_its_plan_and_fits_its_card() {
    for seed in 0..100 {
        let plan = RandomRig::new(seed).plan();
        for card in [card(75, 2, 64), card(90, 132, 227)] {
            let (layout, height) = (KernelLayout::new(&plan, &card), plan.sensor().geometry.format.height);
            let grid = layout.grid();
            assert!(grid.blocks <= card.multiprocessors && grid.shared_bytes < card.shared_bytes);
            assert!(layout.stored_rows() >= plan.actuators());
            let room = tasks::room_for(plan.sensor());
            let tasks = tasks::write_all(&plan, &[room]);
            assert!(tasks.iter().all(|task| task.words.len() <= room.words()));
            // A task's head has its first rank and its count of sites, after three other words.
            let last_rank = |task: &tasks::WrittenTask| (task.words[3] + task.words[4]) as usize - 1;
            assert!(
                tasks
                    .iter()
                    .all(|task| task.rows_needed
                        >= plan.sensor().geometry.rows_needed[last_rank(task)] as usize)
            );
            assert_eq!(layout.chunks_ready(&plan, &tasks)[height] as usize, layout.chunks);
        }
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_the_kernel_for_every_kind_of_rig_and_card() {
    let abilities = Nvrtc::find(None).unwrap().abilities;
    let all = [card(70, 80, 96), card(75, 4, 64), card(86, 28, 99), card(90, 132, 227), card(120, 170, 99)];
    let known = all.into_iter().filter(|card| abilities.capabilities.contains(&card.capability));
    let cards: Vec<_> = known.map(|card| Card { cuda_version: abilities.version, ..card }).collect();
    assert!(cards.len() >= 4, "{abilities}");
    let large = RandomRig { width: 256, height: 256, sites: 4096, actuators: 4000, ..RandomRig::new(0) };
    let rigs = (0..8)
        .map(|seed| RandomRig { faint: seed % 3 != 2, ..RandomRig::new(seed) })
        .chain([RandomRig { precision: Precision::F16, ..large }, large]);
    for (rig, card) in rigs.zip(cards.iter().cycle()) {
        let plan = rig.plan();
        let code = compile_for(
            &plan,
            &KernelLayout::new(&plan, card),
            &[1 << 20; 8][..plan.formats().len()],
            card,
            Duration::from_secs(1),
        );
        assert!(code.unwrap_or_else(|error| panic!("{rig:?}: {error}")).starts_with(b"\x7fELF"));
        baseline::code(plan.sensor(), card).unwrap();
    }
    let brightest = ["sensor.method=brightest", "sensor.brightest_pixels=10"].map(String::from);
    for (preset, settings, card) in
        [(Preset::Solar, &[][..], &cards[cards.len() - 2]), (Preset::Lab, &brightest, &cards[0])]
    {
        let config = Config::load(&Origin::Preset(preset), settings).unwrap();
        let plan = seeded_plan(&config, &nominal_formats(&config).unwrap()).unwrap();
        compile_for(
            &plan,
            &KernelLayout::new(&plan, card),
            &[1 << 20; 8][..plan.formats().len()],
            card,
            Duration::from_secs(1),
        )
        .unwrap();
    }
    let field = Config::parse(include_str!("../../../tests/data/field.toml"), "".as_ref()).unwrap();
    let plan =
        crate::rig::plan_for(&field, &nominal_formats(&field).unwrap(), false, &mut |_, _| ()).unwrap();
    compile_for(
        &plan,
        &KernelLayout::new(&plan, &cards[0]),
        &[1 << 20; 3],
        &cards[0],
        Duration::from_secs(1),
    )
    .unwrap();
    transfer::code(32, [128 << 10, 64 << 10], &cards[0]).unwrap();
}

#[test]
#[ignore = "needs a GPU"]
fn a_relaunch_that_the_driver_holds_up_is_given_up_and_revived_later_on_a_gpu() {
    let _gpu = sole_use_of_gpu();
    let (briefly, patiently) = (Duration::from_millis(20), Duration::from_secs(60));
    let rig = RandomRig::new(0);
    let (plan, mut camera) = (rig.plan(), projector(&rig, 1));
    let options = GpuOptions { heartbeat: briefly, ..GpuOptions::on(0) };
    let (mut engine, mut stager) = start(&plan, std::slice::from_ref(camera.ring()), options).unwrap();
    let closed = LawInputs::at(&plan.mirror().limits.flat, true);
    engine.set_inputs(&closed);
    wait_until_idle(0);

    // This job stands for a call to the driver that does not return.
    let (unblock, blocked) = mpsc::channel::<()>();
    _ = engine.memory.driver.call(&mut Wait::at_most(Duration::ZERO), move || blocked.recv());
    let frame = show(&mut camera, &rig.frame(&mut random(1)));
    assert!(matches!(camera.progress(frame), Progress::Whole(_)));
    engine.ring(frame.slot, rig.height);
    assert_eq!(engine.command(&mut Wait::at_most(briefly)).err(), Some(Failure::Silent));
    assert_eq!(engine.revive(&mut Wait::at_most(briefly)), Err(Failure::Silent));
    let plan = plan.with_gain(0.25);
    engine.adopt(&mut stager.stage(&plan).unwrap());
    drop(unblock);
    engine.revive(&mut Wait::at_most(patiently)).unwrap();

    let (mut twin, _) =
        cpu::build(&plan, std::slice::from_ref(camera.ring()), cpu::Simd::best(), &[]).unwrap();
    twin.set_inputs(&closed);
    let [ours, twins] = [&mut engine as &mut dyn Engine, &mut *twin].map(|engine| {
        engine.ring(frame.slot, rig.height);
        engine.command(&mut Wait::at_most(patiently)).unwrap().to_vec()
    });
    assert_eq!(ours, twins);
    assert_ne!(ours, closed.base);
}

#[test]
#[ignore = "needs a GPU"]
fn a_kernel_that_does_not_answer_is_given_up_and_relaunched_on_a_gpu() {
    let _gpu = sole_use_of_gpu();
    let rig = RandomRig::new(0);
    let (plan, mut camera) = (rig.plan(), projector(&rig, 1));
    let (mut engine, _stager) = start(&plan, std::slice::from_ref(camera.ring()), GpuOptions::on(0)).unwrap();
    let frame = show(&mut camera, &rig.frame(&mut random(1)));
    assert!(matches!(camera.progress(frame), Progress::Whole(_)));

    // The kernel waits for the frame's last row, which is never rung.
    engine.ring(frame.slot, rig.height - 1);
    assert_eq!(engine.command(&mut Wait::at_most(Duration::from_millis(20))).err(), Some(Failure::Silent));
    let mut patiently = Wait::at_most(Duration::from_secs(60));
    engine.revive(&mut patiently).unwrap();
    engine.ring(frame.slot, rig.height);
    assert_eq!(engine.command(&mut patiently).unwrap().len(), plan.actuators());
}

#[test]
#[ignore = "needs NVRTC"]
fn a_kernel_that_lays_a_structure_out_otherwise_than_the_host_does_not_compile() {
    mod swapped {
        super::layout_check::shared_struct! { TaskSite { height: u32, width: u32, first_column: u32, first_run: u32, item: u32, } }
    }
    mod retyped {
        super::layout_check::shared_struct! { TaskSite { width: u32, height: f32, first_column: u32, first_run: u32, item: u32, } }
    }
    mod shorter {
        super::layout_check::shared_struct! { TaskSite { width: u32, height: u32, first_column: u32, first_run: u32, } }
    }
    let card = Card { cuda_version: Nvrtc::find(None).unwrap().abilities.version, ..made_up_card() };
    let plan = RandomRig::new(0).plan();
    let layout = KernelLayout::new(&plan, &card);
    let constants = [layout.constants(&plan), vec![Resident::constant(Duration::from_secs(1))]].concat();
    let sensors = sensors::namespaces(&plan, &layout, &[1 << 20]);
    for (checks, complaint) in [
        (Checks::default().structure::<swapped::TaskSite>(), "the host has offset_of(TaskSite, height) = 0"),
        (Checks::default().structure::<retyped::TaskSite>(), "decltype(TaskSite::height), float>"),
        (Checks::default().structure::<shorter::TaskSite>(), "the host has sizeof(TaskSite) = 16"),
    ] {
        let error = compile::compile_with_sensors("control_loop.cu", &constants, &sensors, checks, &card)
            .unwrap_err();
        assert!(error.to_string().contains(complaint), "{error}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn the_count_of_steps_starts_again_when_the_doorbell_is_full_on_a_gpu() {
    let _gpu = sole_use_of_gpu();
    let rig = RandomRig::new(0);
    let (plan, camera) = (rig.plan().with_random_modal_law(3, 0), projector(&rig, 1));
    let (mut engine, _stager) = start(&plan, std::slice::from_ref(camera.ring()), GpuOptions::on(0)).unwrap();
    engine.bell.step = Doorbell::LAST_STEP - 5;
    engine.set_inputs(&LawInputs::at(&plan.mirror().limits.flat, true));
    let mut wait = Wait::at_most(Duration::from_secs(10));
    for _ in 0..6 {
        engine.ring(0, rig.height);
        engine.command(&mut wait).unwrap();
        engine.measurement(&mut wait).unwrap();
        engine.settle(Verdict::AsComputed);
        engine.await_state(&mut wait).unwrap();
    }
    assert_eq!((engine.bell.step, engine.state.modal.progress.cursor), (4, 6));
}

#[test]
#[ignore = "needs a GPU"]
fn an_altered_command_or_a_new_base_reloads_no_state_on_a_gpu() {
    let _gpu = sole_use_of_gpu();
    let rig = RandomRig::new(0);
    let (plan, camera) = (rig.plan(), projector(&rig, 1));
    let (mut engine, _stager) = start(&plan, std::slice::from_ref(camera.ring()), GpuOptions::on(0)).unwrap();
    engine.ring(0, rig.height);
    let mut wait = Wait::at_most(Duration::from_secs(60));
    engine.command(&mut wait).unwrap();
    engine.measurement(&mut wait).unwrap();
    engine.settle(Verdict::Altered(&plan.mirror().limits.min));
    assert_eq!(engine.bell.reloads, 0);
    engine.set_inputs(&LawInputs::at(&plan.mirror().limits.max, false));
    assert_eq!(engine.bell.reloads, Doorbell::RELOAD_BASE);
}
