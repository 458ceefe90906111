# What `cmake --install` installs, and the .deb that CPack makes of every component.
include(GNUInstallDirs)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME runtime)

# The gateway looks for the workers beside itself.
install(TARGETS hearth hearth-gpu-worker hearth-cpu-worker)
install(FILES deploy/systemd/hearth.service DESTINATION lib/systemd/system)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR} RENAME copyright)
install(FILES ${HEARTH_XGRAMMAR}/LICENSE ${HEARTH_XGRAMMAR}/NOTICE
              ${HEARTH_XGRAMMAR}/3rdparty/picojson/picojson.h
        DESTINATION ${CMAKE_INSTALL_DOCDIR}/xgrammar)  # picojson's licence is in its header.

# Laid out as in the repository, so that the docs' links and paths hold.
set(data ${CMAKE_INSTALL_DATADIR}/hearth)
install(FILES CHANGELOG.md README.md LICENSE DESTINATION ${data})
install(DIRECTORY docs DESTINATION ${data})
install(DIRECTORY proto/hearth DESTINATION ${data}/proto PATTERN gpu_worker.proto EXCLUDE)
install(DIRECTORY cpu_worker/examples DESTINATION ${data}/cpu_worker
        PATTERN __pycache__ EXCLUDE)
install(DIRECTORY deploy/grafana deploy/haproxy deploy/kubernetes DESTINATION ${data}/deploy)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
set(CPACK_PACKAGE_CONTACT "The Hearth project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "server for language models too big for the GPU")
set(CPACK_PACKAGE_DESCRIPTION
    "Hearth keeps a model's busiest neurons on the GPU and computes the others on
the CPU. It serves gRPC and OpenAI's HTTP API. The manual is in
/usr/share/hearth/docs.")
set(CPACK_STRIP_FILES ON)
# Whatever the umask of the user who builds it.
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA
    ${PROJECT_SOURCE_DIR}/deploy/debian/postinst ${PROJECT_SOURCE_DIR}/deploy/debian/prerm)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
# NVIDIA's driver and cuBLAS are found at run time, so these are the same with and without CUDA.
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS ca-certificates)
# For those who link the worker library.
set(CPACK_DEBIAN_PACKAGE_SUGGESTS
    "libfmt-dev, libgrpc++-dev, libprotobuf-dev, libspdlog-dev, libssl-dev, pkgconf")
include(CPack)
