// A small tool that holds all of clang and every LLVM target. It acts as `clang -cc1`.
#include <clang/Frontend/CompilerInstance.h>
#include <clang/Frontend/CompilerInvocation.h>
#include <clang/Frontend/TextDiagnosticBuffer.h>
#include <clang/FrontendTool/Utils.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Support/VirtualFileSystem.h>

int main(int argc, const char **argv) {
  llvm::InitializeAllTargets();
  llvm::InitializeAllTargetMCs();
  llvm::InitializeAllAsmPrinters();
  llvm::InitializeAllAsmParsers();

  clang::DiagnosticOptions options;
  clang::DiagnosticsEngine diagnostics(clang::DiagnosticIDs::create(), options,
                                       new clang::TextDiagnosticBuffer);
  auto invocation = std::make_shared<clang::CompilerInvocation>();
  if (!clang::CompilerInvocation::CreateFromArgs(*invocation, {argv + 1, argv + argc}, diagnostics))
    return 2;
  clang::CompilerInstance compiler(invocation);
  compiler.createVirtualFileSystem(llvm::vfs::getRealFileSystem());
  compiler.createDiagnostics();
  return !clang::ExecuteCompilerInvocation(&compiler);
}
