use std::time::Duration;

use super::*;
use crate::config::Precision;
use crate::testing::RandomRig;

fn card(capability: usize, multiprocessors: usize, shared_kb: usize) -> Card {
    Card {
        name: "a card".into(),
        capability,
        multiprocessors,
        shared_bytes: shared_kb << 10,
        l2_bytes: 6 << 20,
        free_bytes: 1 << 30,
        watchdog: false,
        cooperative: true,
        pci_address: String::new(),
        cuda_version: String::new(),
    }
}

#[test]
fn an_unfit_card_is_refused_with_the_cause_and_a_remedy() {
    let fit = card(70, 80, 96);
    assert_eq!(fit.check(1 << 30), Ok(()));
    for (card, bytes, cause) in [
        (card(61, 28, 48), 0, "compute capability 6.1"),
        (Card { watchdog: true, ..fit.clone() }, 0, "watchdog"),
        (fit, 2_000_000_000, "needs 2000 MB"),
    ] {
        let error = card.check(bytes).unwrap_err();
        assert!(error.message.contains(cause) && error.help.is_some(), "{error}");
    }
}

#[test]
fn every_layout_covers_its_plan_and_fits_its_card() {
    for seed in 0..100 {
        let plan = RandomRig::new(seed).plan();
        for card in [card(75, 2, 64), card(90, 132, 227)] {
            let (layout, height) = (Layout::new(&plan, &card), plan.geometry.format.height);
            let grid = layout.grid();
            assert!(grid.blocks <= card.multiprocessors && grid.shared_bytes < card.shared_bytes);
            assert!(layout.stored_rows() >= plan.actuators());
            assert!(
                (0..=height).all(|rows| layout.tasks.sites_ready(rows) <= plan.geometry.sites_ready(rows))
            );
            assert_eq!(layout.chunks_ready(&plan)[height] as usize, layout.chunks);
        }
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_the_kernel_for_every_kind_of_rig_and_card() {
    let cards = [card(70, 80, 96), card(75, 4, 64), card(86, 28, 99), card(90, 132, 227)];
    let large = RandomRig { width: 256, height: 256, sites: 4096, actuators: 4000, ..RandomRig::new(0) };
    let rigs = (0..8)
        .map(|seed| RandomRig { faint: seed % 3 != 2, ..RandomRig::new(seed) })
        .chain([RandomRig { precision: Precision::F16, ..large }, large]);
    for (rig, card) in rigs.zip(cards.iter().cycle()) {
        let plan = rig.plan();
        let code = compile_for(&plan, &Layout::new(&plan, card), 1 << 20, card, Duration::from_secs(1));
        assert!(code.unwrap_or_else(|error| panic!("{rig:?}: {error}")).starts_with(b"\x7fELF"));
        baseline::code(&plan, card.capability).unwrap();
    }
    ferry::code(32, [128 << 10, 64 << 10], 70).unwrap();
}
