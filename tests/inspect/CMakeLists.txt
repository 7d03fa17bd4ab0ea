target_sources(halftape_tests PRIVATE anomaly_test.cpp gradcheck_test.cpp histogram_test.cpp hooks_test.cpp tape_test.cpp)
# It expects to be told its own lines.
set_source_files_properties(anomaly_test.cpp TARGET_DIRECTORY halftape_tests PROPERTIES
  COMPILE_OPTIONS "-g1;-DHALFTAPE_BACKTRACE=$<BOOL:${HALFTAPE_BACKTRACE}>")
