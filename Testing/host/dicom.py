"""`slicer.dicomDatabase`, and nodes as Slicer's DICOM module and SlicerRT load them.

As ctkDICOMDatabase, it numbers patients as they come, copies files under hashed names, and answers
with texts and tuples of them, which are empty for what it does not know.
"""

import hashlib
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pydicom
import SimpleITK as sitk
import slicer
import vtk
from pydicom.misc import is_dicom

from anatomyrt.geometry.grid import Grid, Volume
from anatomyrt.io.cases import read_case
from anatomyrt.slicer_support.scene import segmentations, space, volumes

SCHEMA = """
create table Patients (UID integer primary key autoincrement, PatientsName, PatientID,
    unique (PatientsName, PatientID));
create table Studies (StudyInstanceUID primary key, PatientsUID integer, StudyDate,
    StudyDescription);
create table Series (SeriesInstanceUID primary key, StudyInstanceUID, Modality, SeriesNumber,
    SeriesDescription);
create table Images (SOPInstanceUID primary key, SeriesInstanceUID, Filename);
"""
PATIENT = ("PatientName", "PatientID", "PatientSex", "PatientBirthDate")
STUDY = ("StudyInstanceUID", "StudyID", "StudyDate", "StudyTime", "StudyDescription")


def _texts(dataset, *keywords):
    return [str(dataset.get(keyword) or "") for keyword in keywords]


def _query(column, table, key):
    def every(self, value):
        rows = self._sql.execute(f"select {column} from {table} where {key} = ?", [value])
        return tuple(str(row[0]) for row in rows)

    return every


def _first(column, table, key):
    return lambda self, value: "".join(_query(column, table, key)(self, value)[:1])


def _field(table, key):
    return lambda self, field, value: _first(field, table, key)(self, value)


class Database:
    def __init__(self, folder):
        folder.mkdir()
        self.databaseFilename, self.isOpen = str(folder / "ctkDICOM.sql"), True
        self._folder, self._sql = folder, sqlite3.connect(self.databaseFilename)
        self._sql.executescript(SCHEMA)

    studiesForPatient = _query("StudyInstanceUID", "Studies", "PatientsUID")
    seriesForStudy = _query("SeriesInstanceUID", "Series", "StudyInstanceUID")
    filesForSeries = _query("Filename", "Images", "SeriesInstanceUID")
    patientForStudy = _first("PatientsUID", "Studies", "StudyInstanceUID")
    studyForSeries = _first("StudyInstanceUID", "Series", "SeriesInstanceUID")
    fileForInstance = _first("Filename", "Images", "SOPInstanceUID")
    nameForPatient = _first("PatientsName", "Patients", "UID")
    fieldForPatient = _field("Patients", "UID")
    fieldForStudy = _field("Studies", "StudyInstanceUID")
    fieldForSeries = _field("Series", "SeriesInstanceUID")

    def patients(self):
        return tuple(str(row[0]) for row in self._sql.execute("select UID from Patients"))

    def seriesCount(self):
        return self._sql.execute("select count(*) from Series").fetchone()[0]

    def closeDatabase(self):
        self.isOpen = False
        self._sql.close()

    def _import(self, folder, copy):
        """Returns the modality of each series, by UID."""
        found, run = {}, self._sql.execute
        for file in filter(is_dicom, filter(Path.is_file, sorted(folder.rglob("*")))):
            header = pydicom.dcmread(file, stop_before_pixels=True)
            uids = _texts(header, "StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID")
            study, series, image = uids
            if copy:
                parts = [hashlib.md5(uid.encode()).hexdigest() for uid in uids]
                stored = self._folder / "dicom" / parts[0][:8] / parts[1][:8] / f"{parts[2]}.dcm"
                stored.parent.mkdir(parents=True, exist_ok=True)
                file = shutil.copyfile(file, stored)
            who = _texts(header, "PatientName", "PatientID")
            run("insert or ignore into Patients values (null, ?, ?)", who)
            where = "PatientsName = ? and PatientID = ?"
            (patient,) = run(f"select UID from Patients where {where}", who).fetchone()
            about = _texts(header, "StudyDate", "StudyDescription")
            run("insert or ignore into Studies values (?, ?, ?, ?)", [study, patient, *about])
            about = _texts(header, "Modality", "SeriesNumber", "SeriesDescription")
            run("insert or ignore into Series values (?, ?, ?, ?, ?)", [series, study, *about])
            run("replace into Images values (?, ?, ?)", [image, series, str(file)])
            found[series] = header.Modality
        self._sql.commit()
        return found


def load_series(uid):
    """An image by ITK, as Slicer reads it; a structure set or a dose with SlicerRT's marks."""
    files, scene = slicer.dicomDatabase.filesForSeries(uid), slicer.mrmlScene
    headers = {file: pydicom.dcmread(file, stop_before_pixels=True) for file in files}
    header = headers[files[0]]
    name = "{}: {}".format(*_texts(header, "SeriesNumber", "SeriesDescription"))
    if header.Modality == "RTSTRUCT":
        node = scene.AddNewNodeByClass(segmentations.SEGMENTATION, name)
        node.GetSegmentation().SetSourceRepresentationName(segmentations.PLANAR_CONTOUR)
        for structure in read_case(files[0], dose=False).structures.values():
            if structure.volume_cc:
                add_planar_segment(node, structure.name, structure.shape.polygons)
    elif header.Modality == "RTDOSE":
        node = _volume(
            name, sitk.ReadImage(files[0], sitk.sitkFloat32) * float(header.DoseGridScaling)
        )
        node.SetAttribute(volumes.DOSE_ATTRIBUTE, "1")
    else:
        files = sorted(files, key=lambda file: float(headers[file].ImagePositionPatient[2]))
        node = _volume(name, sitk.ReadImage(files))
        node.SetAttribute("DICOM.instanceUIDs", " ".join(headers[f].SOPInstanceUID for f in files))
    hierarchy = scene.GetSubjectHierarchyNode()
    item = hierarchy.GetItemByDataNode(node) or hierarchy.CreateItem(
        hierarchy.GetSceneItemID(), node
    )
    hierarchy.SetItemUID(item, "DICOM", uid)
    slicer.vtkSlicerSubjectHierarchyModuleLogic.InsertDicomSeriesInHierarchy(
        hierarchy, header.PatientID, header.StudyInstanceUID, uid
    )
    for keywords in (STUDY, PATIENT):
        item = hierarchy.GetItemParent(item)
        for keyword, text in zip(keywords, _texts(header, *keywords), strict=True):
            hierarchy.SetItemAttribute(item, f"DICOM.{keyword}", text)
    return node


def add_planar_segment(node, name, polygons_lps):
    """As SlicerRT holds one: a closed line for each contour, in RAS."""
    points, lines, mesh = vtk.vtkPoints(), vtk.vtkCellArray(), vtk.vtkPolyData()
    for polygon in polygons_lps:
        ids = [points.InsertNextPoint(point) for point in space.to_ras(polygon)]
        lines.InsertNextCell(len(ids) + 1, [*ids, ids[0]])
    mesh.SetPoints(points)
    mesh.SetLines(lines)
    segment = slicer.vtkSegment()
    segment.SetName(name)
    segment.AddRepresentation(segmentations.PLANAR_CONTOUR, mesh)
    node.GetSegmentation().AddSegment(segment)


def _volume(name, image):
    axes = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
    values = sitk.GetArrayFromImage(image)
    node = slicer.mrmlScene.AddNewNodeByClass(volumes.VOLUME, name)
    return volumes.set_ct(
        node, Volume(Grid(values.shape, np.array(image.GetOrigin()), axes), values)
    )
