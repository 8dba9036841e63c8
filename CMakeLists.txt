cmake_minimum_required(VERSION 3.25...3.28 FATAL_ERROR)

project(AnatomyRT)

set(EXTENSION_CONTRIBUTORS "AnatomyRT contributors")
set(EXTENSION_DESCRIPTION "For radiotherapy research: manages and tracks breathing motion from a 4DCT, and makes and checks treatment plans with the help of past plans. Not for clinical use.")
set(EXTENSION_DEPENDS "NA")

# The Extensions Index reads these as text, so they must be literal. No such owner can exist.
set(EXTENSION_HOMEPAGE "https://github.com/UNPUBLISHED_OWNER/SlicerAnatomyRT")
set(EXTENSION_ICONURL "https://raw.githubusercontent.com/UNPUBLISHED_OWNER/SlicerAnatomyRT/main/Resources/AnatomyRT.png")
set(EXTENSION_SCREENSHOTURLS "https://raw.githubusercontent.com/UNPUBLISHED_OWNER/SlicerAnatomyRT/main/Resources/Screenshots/MotionTracking.png https://raw.githubusercontent.com/UNPUBLISHED_OWNER/SlicerAnatomyRT/main/Resources/Screenshots/KnowledgePlanning.png")

set(AnatomyRT_GITHUB_REPOSITORY "" CACHE STRING "A fork to point those at, as OWNER/NAME")
if(AnatomyRT_GITHUB_REPOSITORY)
  foreach(urls EXTENSION_HOMEPAGE EXTENSION_ICONURL EXTENSION_SCREENSHOTURLS)
    string(REGEX REPLACE "\\.com/[^/ ]+/[^/ ]+" ".com/${AnatomyRT_GITHUB_REPOSITORY}" ${urls} "${${urls}}")
  endforeach()
endif()

find_package(Slicer REQUIRED)
include(${Slicer_USE_FILE})

# Packages the files that match the patterns, at any depth, so that no list needs keeping.
function(anatomyrt_package name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "PATTERNS;OPTIONS")
  file(GLOB_RECURSE files RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" CONFIGURE_DEPENDS ${arg_PATTERNS})
  list(FILTER files EXCLUDE REGEX "__pycache__|(^|/)\\.")
  set(scripts ${files})
  set(resources ${files})
  list(FILTER scripts INCLUDE REGEX "\\.py$")
  list(FILTER resources EXCLUDE REGEX "\\.py$")
  slicerMacroBuildScriptedModule(NAME ${name} SCRIPTS ${scripts} RESOURCES ${resources} ${arg_OPTIONS})
endfunction()

function(anatomyrt_module name)
  anatomyrt_package(${name} PATTERNS "*.py" "Resources/*" OPTIONS WITH_GENERIC_TESTS)
  if(BUILD_TESTING)
    slicer_add_python_unittest(SCRIPT ${name}.py)
  endif()
endfunction()

anatomyrt_package(AnatomyRTPackage PATTERNS "anatomyrt/*" "docs/*" "Resources/Screenshots/*")
add_subdirectory(MotionTracking)
add_subdirectory(KnowledgePlanning)

include(${Slicer_EXTENSION_GENERATE_CONFIG})
include(${Slicer_EXTENSION_CPACK})
