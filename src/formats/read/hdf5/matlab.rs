//! Lists the variables of what MATLAB's `save -v7.3` writes.
//!
//! An array is a dataset with its axes reversed. A struct and a sparse matrix are groups. The elements of a cell or
//! a struct array lie in the group `#refs#`, and a dataset of references leads to them.

use std::collections::HashMap;
use std::sync::Arc;

use hdf5_reader::group::Group;
use hdf5_reader::reference::read_object_references;
use hdf5_reader::{Dataset, Datatype, Hdf5File};

use super::{dataset, members, open_root};
use crate::error::{About, Error, Result, ensure};
use crate::formats::read::bytes::Bytes;
use crate::formats::read::mat::variables::{
    self, Enter, MAX_NESTED, MAX_VARIABLES, Variable, subscript, unlike,
};
use crate::formats::read::mat::{complex, sparse};
use crate::formats::read::selector::Selector;
use crate::formats::read::values::{JoinedValues, decode};
use crate::formats::read::{ImageReader, count};

const FORMAT: &str = "MATLAB 7.3";
const NUMERIC_CLASSES: [&str; 11] =
    ["double", "single", "logical", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"];

#[derive(Clone)]
enum Object {
    Dataset(Box<Dataset>),
    Group(Group),
}

impl Object {
    fn name(&self) -> &str {
        match self {
            Self::Dataset(dataset) => dataset.name(),
            Self::Group(group) => group.name(),
        }
    }

    fn address(&self) -> u64 {
        match self {
            Self::Dataset(dataset) => dataset.address(),
            Self::Group(group) => group.address(),
        }
    }

    fn attribute(&self, name: &str) -> Result<hdf5_reader::Attribute> {
        decode("HDF5", || match self {
            Self::Dataset(dataset) => dataset.attribute(name),
            Self::Group(group) => group.attribute(name),
        })
    }

    fn class(&self) -> Option<String> {
        let attribute = self.attribute("MATLAB_class").ok()?;
        decode("HDF5", || attribute.read_string()).ok()
    }

    /// The object as a dataset of references, if it is one.
    fn references(&self) -> Option<&Dataset> {
        let Self::Dataset(dataset) = self else { return None };
        matches!(dataset.dtype(), Datatype::Reference { .. }).then_some(dataset)
    }
}

fn objects_in(group: &Group) -> Result<Vec<Object>> {
    let (groups, datasets) = members(group)?;
    let datasets = datasets.into_iter().map(|dataset| Object::Dataset(dataset.into()));
    Ok(datasets.chain(groups.into_iter().map(Object::Group)).collect())
}

struct Listing<'a> {
    root: &'a Group,
    enter: Enter<'a>,
    /// The objects of `#refs#` by their addresses, once they are needed.
    elements: Option<HashMap<u64, Object>>,
    /// How many objects have been looked at. References may lead to one object many times.
    visits: usize,
    found: Vec<Variable<Object>>,
}

impl Listing<'_> {
    /// Lists the elements that a dataset refers to. `name` gives an element's name from its subscript.
    fn add_elements(
        &mut self,
        references: &Dataset,
        name: &dyn Fn(String) -> String,
        depth: usize,
    ) -> Result<()> {
        let shape: Vec<_> = dataset::shape(references).into_iter().rev().collect();
        ensure!(
            count(&shape) <= MAX_VARIABLES as u64,
            "it has more than {MAX_VARIABLES} variables and elements"
        );
        if self.elements.is_none() {
            let objects = objects_in(&decode("HDF5", || self.root.group("#refs#"))?)?;
            self.elements = Some(objects.into_iter().map(|object| (object.address(), object)).collect());
        }
        let addresses = decode("HDF5", || {
            read_object_references(&references.read_raw_bytes()?, self.root.offset_size())
        })?;
        for (address, element) in addresses.into_iter().zip(0..count(&shape)) {
            if let Some(object) = self.elements.as_ref().and_then(|elements| elements.get(&address)) {
                self.add(name(subscript(&shape, element)), object.clone(), depth + 1)?;
            }
        }
        Ok(())
    }

    fn add_struct(&mut self, name: String, group: &Group, depth: usize) -> Result<()> {
        let fields = objects_in(group)?;
        // In a struct array, each field has a reference for each element, and no class.
        let is_array = fields.iter().any(|field| field.references().is_some() && field.class().is_none());
        if is_array && !(self.enter)(&name) {
            self.found.push(Variable { name, array: None });
            return Ok(());
        }
        for field in fields {
            match field.references().filter(|_| is_array) {
                Some(references) => self.add_elements(
                    references,
                    &|place| format!("{name}({place}).{}", field.name()),
                    depth,
                )?,
                None => self.add(format!("{name}.{}", field.name()), field, depth + 1)?,
            }
        }
        Ok(())
    }

    fn add(&mut self, name: String, object: Object, depth: usize) -> Result<()> {
        self.visits += 1;
        ensure!(self.visits <= MAX_VARIABLES, "it has more than {MAX_VARIABLES} variables and elements");
        if depth > MAX_NESTED || object.attribute("MATLAB_empty").is_ok() {
            return Ok(());
        }
        let class = object.class();
        let array = match (class.as_deref(), &object, object.references()) {
            (Some("cell"), _, Some(_)) if !(self.enter)(&name) => None,
            (Some("cell"), _, Some(references)) => {
                return self.add_elements(references, &|place| format!("{name}{{{place}}}"), depth);
            }
            (Some("struct"), Object::Group(group), _) => return self.add_struct(name, group, depth),
            (Some(class), ..) if !NUMERIC_CLASSES.contains(&class) => return Ok(()),
            (_, Object::Dataset(dataset), _) if matches!(dataset.dtype(), Datatype::Compound { .. }) => {
                Some(Err(complex()))
            }
            (None, Object::Group(_), _) => return Ok(()),
            _ => Some(Ok(object)),
        };
        self.found.push(Variable { name, array });
        Ok(())
    }
}

fn open_sparse(group: &Group, file: &Arc<Hdf5File>) -> Result<ImageReader> {
    let height = decode("HDF5", || group.attribute("MATLAB_sparse")?.read_as_f64())?;
    let (_, datasets) = members(group)?;
    // A matrix of zeros has no rows and no values.
    let [rows, starts, values] = ["ir", "jc", "data"].map(|name| {
        let part = datasets.iter().find(|dataset| dataset.name() == name).cloned();
        part.map_or(Ok(Vec::new()), |part| dataset::open(part, file)?.read_all(|value| value))
    });
    sparse::from_columns(height as usize, &rows?, &starts?, &values?)
}

fn open_stack(elements: Vec<(String, Object)>, file: &Arc<Hdf5File>) -> Result<ImageReader> {
    let mut datasets: Vec<(String, Box<Dataset>)> = Vec::new();
    for (name, element) in elements {
        let Object::Dataset(dataset) = element else { return Err(unlike(&name, "sparse")) };
        if datasets
            .first()
            .is_some_and(|(_, first)| (first.shape(), first.dtype()) != (dataset.shape(), dataset.dtype()))
        {
            return Err(unlike(&name, "of another shape or class than the first"));
        }
        datasets.push((format!("[{}]", name.escape_debug()), dataset));
    }
    ensure!(!datasets.is_empty(), "{}", ImageReader::EMPTY);
    let (parts, file) = (datasets.len(), file.clone());
    let open_part = move |number: usize| {
        let (name, dataset) = datasets[number].clone();
        dataset::open(*dataset, &file).about(&name).map(|reader| (name, reader))
    };
    let (_, first) = open_part(0)?;
    let ends = (1..=parts as u64).map(|part| part.saturating_mul(first.count())).collect();
    let shape = [vec![parts], first.shape].concat();
    Ok(ImageReader::new(shape, first.pixel, first.reading, JoinedValues::new(ends, open_part))
        .stack_of_column_major())
}

pub fn open(bytes: Bytes, selector: &Selector) -> Result<ImageReader> {
    let (file, root) = &open_root(&bytes)?;
    let list = |enter: Enter| {
        let mut listing = Listing { root, enter, elements: None, visits: 0, found: Vec::new() };
        for object in objects_in(root)?.into_iter().filter(|object| !object.name().starts_with('#')) {
            listing.add(object.name().into(), object, 0)?;
        }
        Ok::<_, Error>(listing.found)
    };
    let open_one = |object| match object {
        Object::Dataset(array) => dataset::open(*array, file).map(ImageReader::column_major),
        Object::Group(group) => open_sparse(&group, file),
    };
    variables::choose(selector, &list)?.open(FORMAT, open_one, |elements| open_stack(elements, file))
}
